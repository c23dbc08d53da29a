-- Shows that this server can count. It writes, because a replica or a full Redis still reads.
-- A second key, in another slot, is there for a sharded server to refuse.
-- Returns the time, and the marker: the time of the first probe, which changes if the data is lost.
local time = string.format('%d', require('clock'))
local since = redis.call('MGET', KEYS[1])[1] or time
redis.call('SET', KEYS[1], since, 'PX', '86400000')
return { time, since }
