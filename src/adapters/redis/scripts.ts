// The atomic operations of `LogBackend`, in Lua. With a shebang, Redis refuses a script up front when it is out of
// memory or read-only, so none stops half-way.
import { script as plainScript, type Script } from './run-script.js';

const script = (body: string): Script => plainScript(`#!lua\n${body}`);

/**
 * Begins every log operation. Each of the four keys is a hash that names its epoch, so losing any of them shows.
 * `state` also holds a field `m:ID` per member, with the value `applied renewal`.
 */
const OPEN_LOG = `
local state, log, young, old = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local fingerprint, process, channel, retire = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local info = redis.call('INFO', 'replication')
local replid = string.match(info, 'master_replid:(%x+)')
if not replid then
  return redis.error_reply('SAFEHIT_UNSUPPORTED INFO shows no master_replid, so a restart or failover would go unseen.')
end
if not string.find(info, 'role:master', 1, true) then
  return redis.error_reply('READONLY This server is a replica, and safehit needs the primary.')
end
local _, online = string.gsub(info, 'state=online', '')
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local epoch, format, holder, writtenUnder, time, head, settled, replicas = unpack(redis.call(
  'HMGET', state, 'epoch', 'format', 'fingerprint', 'replid', 'time', 'head', 'settled', 'replicas'))
if format and format ~= '1' then
  return redis.error_reply('SAFEHIT_FORMAT A later release of safehit runs this namespace. Upgrade this process.')
end
if holder and holder ~= fingerprint then
  return redis.error_reply('SAFEHIT_MISMATCH This namespace is in use with another salt or secret. ' ..
    'Give every process the same ones, or choose another namespace.')
end
replicas = math.max(tonumber(replicas) or 0, online)

if not epoch or retire == epoch or retire == '*' or writtenUnder ~= replid or now < time - 250
  or redis.call('HGET', log, 'epoch') ~= epoch
  or redis.call('HGET', young, 'epoch') ~= epoch
  or redis.call('HGET', old, 'epoch') ~= epoch then
  epoch = string.sub(redis.sha1hex(table.concat({process, ARGV[5], replid, clock[1], clock[2], epoch or ''}, ' ')), 1, 20)
  head, settled = 0, false
  redis.call('UNLINK', state, log, young, old)
  redis.call('HSET', log, 'epoch', epoch, 'first', 1, 'bytes', 0)
  redis.call('HSET', young, 'epoch', epoch, 'since', '0 ' .. now)
  redis.call('HSET', old, 'epoch', epoch, 'since', '0 ' .. now)
  redis.call('HSET', state, 'epoch', epoch, 'format', 1, 'fingerprint', fingerprint, 'replid', replid, 'head', 0)
  redis.pcall('PUBLISH', channel, 'epoch ' .. epoch)
end
head = tonumber(head)
-- Also the write that the replicas must be seen to follow.
redis.call('HSET', state, 'time', now, 'replicas', replicas)

local function settle()
  if not settled then settled = redis.call('HSET', state, 'settled', 1) end
end

local function members()
  local fields, found = redis.call('HGETALL', state), {}
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 2) == 'm:' then found[#found + 1] = string.sub(fields[i], 3) .. ' ' .. fields[i + 1] end
  end
  return found
end

local function reply(...)
  local offset = string.match(info, 'master_repl_offset:(%d+)')
  return {string.format('%s %d %d %d %s %s %d %d', epoch, head, now, settled and 1 or 0, replid, offset, online, replicas), ...}
end
`;

export const SYNC = script(`${OPEN_LOG}
local applied, records = 0, {}
if ARGV[6] == epoch then
  applied = tonumber(ARGV[7])
  if ARGV[8] == '1' then settle() end
  local bytes = 0
  for number = applied + 1, head do
    local record = redis.call('HGET', log, number)
    if not record or bytes > 262144 then break end
    records[#records + 1] = record
    bytes = bytes + #record
  end
  -- A member that is ahead of the log has seen records that were rolled back.
  if applied > head then applied = 0 end
end
redis.call('HSET', state, 'm:' .. process, applied .. ' ' .. redis.call('HINCRBY', state, 'renewals', 1))
return reply(records)
`);

/**
 * The tag table has two generations, with the fields `TAG` (`number time`), `sTAG` (`number time earlier`) and
 * `fFAMILY` (`shape number time rivalNumber rivalTime`).
 */
export const APPEND = script(`${OPEN_LOG}
local hard, soft, shapes = ARGV[6], ARGV[7], ARGV[8]
local room, logLimit = tonumber(ARGV[9]), tonumber(ARGV[10])

if redis.call('HLEN', young) > room then
  redis.call('UNLINK', old)
  redis.call('RENAME', young, old)
  redis.call('HSET', young, 'epoch', epoch, 'since', head .. ' ' .. now)
end
head = head + 1
local mark = head .. ' ' .. now

local fields = {}
for sign, tag in string.gmatch(hard, '(-?)(%d+)') do
  if sign == '' then
    fields[#fields + 1] = tag
    fields[#fields + 1] = mark
  end
end
for sign, tag in string.gmatch(soft, '(-?)(%d+)') do
  if sign == '' then
    fields[#fields + 1] = 's' .. tag
    fields[#fields + 1] = mark .. ' ' .. string.match(redis.call('HGET', young, 's' .. tag) or '0', '%d+')
  end
end
if #fields > 0 then redis.call('HSET', young, unpack(fields)) end
for family, shape in string.gmatch(shapes, '(f%d+)(-%d+)') do
  local last, lastMark, rival = string.match(redis.call('HGET', young, family) or '0 0 0 0 0', '(%S+) (%d+ %d+) (.+)')
  redis.call('HSET', young, family, shape .. ' ' .. mark .. ' ' .. (last == shape and rival or lastMark))
end

local record = table.concat({mark, process, hard, soft}, ' ')
local first, bytes = unpack(redis.call('HMGET', log, 'first', 'bytes'))
first, bytes = tonumber(first), bytes + #record
while bytes > logLimit and first < head do
  bytes = bytes - redis.call('HSTRLEN', log, first)
  redis.call('HDEL', log, first)
  first = first + 1
end
redis.call('HSET', log, head, record, 'first', first, 'bytes', bytes)
redis.call('HSET', state, 'head', head)
redis.pcall('PUBLISH', channel, 'record ' .. epoch .. ' ' .. record)
return reply(members())
`);

export const ROSTER = script(`${OPEN_LOG}
if ARGV[6] == epoch then
  if ARGV[7] == '1' then settle() end
  for i = 8, #ARGV, 2 do
    local member = 'm:' .. ARGV[i]
    if string.match(redis.call('HGET', state, member) or '', ' (%d+)') == ARGV[i + 1] then
      redis.call('HDEL', state, member)
    end
  end
end
return reply(members())
`);

export const LOOK_UP = script(`${OPEN_LOG}
local function read(generation)
  local values = {}
  for from = 6, #ARGV, 1000 do
    local page = redis.call('HMGET', generation, unpack(ARGV, from, math.min(from + 999, #ARGV)))
    for i = 1, #page do values[#values + 1] = page[i] end
  end
  return values
end
return reply(redis.call('HGET', old, 'since'), read(young), read(old))
`);
