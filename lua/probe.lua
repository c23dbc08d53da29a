-- Shows that this server can count. It writes, because a replica or a full Redis still reads.
-- A second key, in another slot, makes a Cluster that was taken for one server say so.
redis.call('SET', KEYS[1], '1', 'PX', '10000')
return string.format('%d', now)
