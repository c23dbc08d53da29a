-- The plans that operators have assigned: each client's latest change, in the order in which they came.
-- It is one sorted set, read by prefix, so that it is never lost or moved in part. docs/redis.md
-- describes its members. Numbers have 16 digits, so that they sort as text.
--
-- With ARGV = 'read', id, number, count: returns the changes after that one, or false if it is lost.
-- With ARGV = 'write', then id, written, ends, rest for each change: keeps those that are the latest.
-- A change whose `written` is 0 is new, and gets the present time.
local set, now = KEYS[1], require('clock')
local NEVER, KEEP_ENDED = '0000000000000000', 7 * 86400 * 1000000

local function digits(number)
  return string.format('%016d', number)
end

local function first(prefix)
  return redis.call('ZRANGE', set, '[' .. prefix, '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', '0', '1')[1]
end

-- The number of a client's latest change, and when that was written and ends.
local function latest(id)
  local member = first('client:' .. id .. '\0')
  if member then
    return member:match('(%d+) (%d+) (%d+)$')
  end
end

local function remove(id, number, written, ends)
  local times = number .. ' ' .. written .. ' ' .. ends
  redis.call('ZREM', set, 'client:' .. id .. '\0' .. times, 'ended:' .. ends .. ' ' .. id, first('change:' .. number))
end

-- A key of another type is dropped, and the replicas then put back what they know.
if type(redis.pcall('ZCARD', set)) == 'table' then
  redis.call('DEL', set)
end

if ARGV[1] == 'read' then
  local id, number, count = ARGV[2], ARGV[3], ARGV[4]
  if id ~= '' and (tonumber(latest(id) or 0) < tonumber(number)) then
    return false
  end
  return redis.call('ZRANGE', set, '(change:' .. number .. '\255', '(change;', 'BYLEX', 'LIMIT', '0', count)
end

local last = redis.call('ZRANGE', set, '(change;', '(change:', 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
local next_number = math.max(now, last and last:match('%d+') + 1 or 0)
for at = 2, #ARGV, 4 do
  local id, written, ends, rest = ARGV[at], tonumber(ARGV[at + 1]), ARGV[at + 2], ARGV[at + 3]
  local old_number, old_written, old_ends = latest(id)
  local replaces = tonumber(old_written or 0)
  written = written > 0 and written or math.max(now, replaces + 1)
  if written > replaces then
    if old_number then
      remove(id, old_number, old_written, old_ends)
    end
    local times = digits(next_number) .. ' ' .. digits(written) .. ' ' .. ends
    redis.call('ZADD', set, '0', 'change:' .. times .. ' ' .. id .. '\0' .. rest, '0', 'client:' .. id .. '\0' .. times)
    if ends ~= NEVER then
      redis.call('ZADD', set, '0', 'ended:' .. ends .. ' ' .. id)
    end
    next_number = next_number + 1
  end
end

-- One that has ended stays for a while, or a replica that had missed its end would put it back.
local long_ago, most = '(ended:' .. digits(now - KEEP_ENDED), string.format('%d', (#ARGV - 1) / 2)
for _, member in ipairs(redis.call('ZRANGE', set, '(ended:', long_ago, 'BYLEX', 'LIMIT', '0', most)) do
  local id = member:match(' (.*)')
  remove(id, latest(id))
end
return 1
