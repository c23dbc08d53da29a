-- Shows that this server can count. It writes, because a replica or a full Redis still reads.
-- A second key, in another slot, makes a Cluster that was taken for one server say so.
-- Returns the time, and when the first probe was made, which changes if the data is lost.
local time = string.format('%d', require('clock'))
local since = redis.call('MGET', KEYS[1])[1] or time
redis.call('SET', KEYS[1], since, 'PX', '86400000')
return { time, since }
