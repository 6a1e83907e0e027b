// The atomic operations of `EntryBackend`, in Lua. They have no shebang, so that Redis 6.0 and Dragonfly run them.
// None stops half-way all the same: a server that is out of memory or read-only refuses only a script's first write.
import { HEAD_LENGTH } from '../../core/port.js';
import { script } from './run-script.js';

/** A fill lease is a hash: the holder's token, and a field per waiting process, named for its inbox. */
const OPEN_ENTRY = `
local entry, lease = KEYS[1], KEYS[2]

local function storedHead()
  local text = redis.pcall('GETRANGE', entry, 0, ${HEAD_LENGTH - 1})
  return type(text) == 'string' and #text == ${HEAD_LENGTH} and string.match(text, '^[A-Za-z0-9_-]+$') or ''
end

local function holds(token)
  return redis.call('HGET', lease, 'token') == token
end

local function release(key)
  for _, inbox in ipairs(redis.call('HKEYS', lease)) do
    if inbox ~= 'token' then redis.pcall('PUBLISH', inbox, 'filled ' .. key) end
  end
  redis.call('UNLINK', lease)
end
`;

export const CLAIM = script(`${OPEN_ENTRY}
local seen, token, ttl, inbox = unpack(ARGV)
local head = storedHead()
if head ~= '' and head ~= seen then return 'changed' end
local holder = redis.call('HGET', lease, 'token')
if holder and holder ~= token then
  redis.call('HSET', lease, inbox, 1)
  return 'held'
end
redis.call('HSET', lease, 'token', token)
redis.call('PEXPIRE', lease, ttl)
return 'granted'
`);

export const RENEW = script(`${OPEN_ENTRY}
if holds(ARGV[1]) then redis.call('PEXPIRE', lease, ARGV[2]) end
`);

export const STORE = script(`${OPEN_ENTRY}
local token, key, text, ttl = unpack(ARGV)
if not holds(token) then return 0 end
redis.call('SET', entry, text, 'PX', ttl)
release(key)
return 1
`);

export const RELEASE = script(`${OPEN_ENTRY}
local token, key, drop = unpack(ARGV)
if not holds(token) then return end
if drop == '1' then redis.call('UNLINK', entry) end
release(key)
`);

export const DISCARD = script(`${OPEN_ENTRY}
if storedHead() == ARGV[1] then redis.call('UNLINK', entry) end
`);
