-- Redis's time in microseconds, which every replica shares.
local time = redis.call('TIME')
return time[1] * 1000000 + time[2]
