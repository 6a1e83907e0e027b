// The atomic operations of `EntryBackend`, in Lua. They have no shebang, so that Redis 6.0 and Dragonfly run them.
// None stops half-way all the same: a server that is out of memory or read-only refuses only a script's first write.
// They use only the commands of the ACL rule that release 0.1 documented.
import { ENDING_MS, HEAD_LENGTH } from '../../core/port.js';
import { script } from './run-script.js';

/** Without `STRLEN`, a size is found by doubling: is there a byte at this offset? */
export const GET_SMALL = script(`
local room, sizes, small = tonumber(ARGV[1]), {}, {}
for i, key in ipairs(KEYS) do
  local size = 4096
  while true do
    local byte = redis.pcall('GETRANGE', key, size, size)
    if type(byte) ~= 'string' or byte == '' then break end
    size = size * 2
  end
  if size > room then
    sizes[i] = size
  else
    room = room - size
    small[#small + 1] = key
  end
end
local texts = #small > 0 and redis.call('MGET', unpack(small)) or {}
if #small == #KEYS then return texts end
local answers, taken = {}, 0
for i = 1, #KEYS do
  if not sizes[i] then taken = taken + 1 end
  answers[i] = sizes[i] or texts[taken]
end
return answers
`);

/**
 * A fill lease is a hash: `token`, `progress`, and a field per waiting process, named for its inbox. Release 0.1 takes
 * every field but `token` for an inbox, but only in a lease of its own, to which nobody adds anything else.
 * Its ending is the text `token failed time`.
 */
const OPEN_ENTRY = `
local entry, lease, ending = KEYS[1], KEYS[2], KEYS[3]

local function storedHead()
  local text = redis.pcall('GETRANGE', entry, 0, ${HEAD_LENGTH - 1})
  return type(text) == 'string' and #text == ${HEAD_LENGTH} and string.match(text, '^[A-Za-z0-9_-]+$') or ''
end

local function now()
  local clock = redis.call('TIME')
  return clock[1] .. string.format('%03d', math.floor(clock[2] / 1000))
end

local function lastEnding()
  return redis.call('MGET', ending)[1] or ''
end

local function holds(token)
  return redis.call('HGET', lease, 'token') == token
end

local function wake(key)
  local waiters = {}
  for _, field in ipairs(redis.call('HKEYS', lease)) do
    if field ~= 'token' and field ~= 'progress' then
      waiters[#waiters + 1] = field
      redis.pcall('PUBLISH', field, 'filled ' .. key)
    end
  end
  return waiters
end

local function release(key, token, failed)
  local waiters = wake(key)
  redis.call('UNLINK', lease)
  if #waiters > 0 then redis.call('SET', ending, token .. ' ' .. failed .. ' ' .. now(), 'PX', ${ENDING_MS}) end
end
`;

export const CLAIM = script(`${OPEN_ENTRY}
local seen, token, ttl, inbox, ousted = unpack(ARGV)
local head = storedHead()
if head ~= '' and head ~= seen then return 'changed' end
if ousted ~= '' and string.match(lastEnding(), '%S+') == ousted then return 'changed' end
local holder = redis.call('HGET', lease, 'token')
if holder and holder ~= token and holder ~= ousted then
  redis.call('HSET', lease, inbox, 1)
  return 'held'
end
redis.call('HSET', lease, 'token', token, 'progress', now())
redis.call('PEXPIRE', lease, ttl)
return 'granted'
`);

export const WATCH = script(`${OPEN_ENTRY}
local holder, progress = unpack(redis.call('HMGET', lease, 'token', 'progress'))
if holder then redis.call('HSET', lease, ARGV[1], 1) end
return {now(), storedHead(), holder or '', progress or '', lastEnding()}
`);

export const RENEW = script(`${OPEN_ENTRY}
local token, key, ttl, health = unpack(ARGV)
if not holds(token) then return end
if health == 'overdue' then
  local waiters = wake(key)
  for _, inbox in ipairs(waiters) do redis.call('HDEL', lease, inbox) end
  if #waiters > 0 then return end
end
if health == 'progressed' then redis.call('HSET', lease, 'progress', now()) end
redis.call('PEXPIRE', lease, ttl)
`);

export const STORE = script(`${OPEN_ENTRY}
local token, key, text, ttl = unpack(ARGV)
if not holds(token) then return 0 end
redis.call('SET', entry, text, 'PX', ttl)
release(key, token, '0')
return 1
`);

export const RELEASE = script(`${OPEN_ENTRY}
local token, key, drop, failed = unpack(ARGV)
if not holds(token) then return end
if drop == '1' then redis.call('UNLINK', entry) end
release(key, token, failed)
`);

export const DISCARD = script(`${OPEN_ENTRY}
if storedHead() == ARGV[1] then redis.call('UNLINK', entry) end
`);
