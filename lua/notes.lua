-- A topic holds one expiring note for each replica.
-- With ARGV = replica, note, milliseconds: posts the note and returns how many there are.
-- With no ARGV: returns replica, note, replica, note...
local notes, deadlines, now_ms = KEYS[1], KEYS[2], math.floor(require('clock') / 1000)

-- A key of another type is dropped, or the topic would stay broken until someone noticed.
if type(redis.pcall('HDEL', notes, '')) == 'table' or type(redis.pcall('ZCARD', deadlines)) == 'table' then
  redis.call('DEL', notes, deadlines)
end
for _, replica in ipairs(redis.call('ZRANGEBYSCORE', deadlines, '-inf', string.format('%d', now_ms))) do
  redis.call('HDEL', notes, replica)
  redis.call('ZREM', deadlines, replica)
end
if #ARGV == 0 then
  return redis.call('HGETALL', notes)
end

local replica, note, keep = ARGV[1], ARGV[2], tonumber(ARGV[3])
if keep == 0 then
  redis.call('HDEL', notes, replica)
  redis.call('ZREM', deadlines, replica)
else
  redis.call('HSET', notes, replica, note)
  redis.call('ZADD', deadlines, string.format('%d', now_ms + keep), replica)
  local last = string.format('%d', redis.call('ZRANGE', deadlines, '-1', '-1', 'WITHSCORES')[2])
  redis.call('PEXPIREAT', notes, last)
  redis.call('PEXPIREAT', deadlines, last)
end
return redis.call('ZCARD', deadlines)
