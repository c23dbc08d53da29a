-- Redis's time in microseconds, which every replica shares. Lua prints too few digits for such a
-- number, so every script packs or formats its times by hand.
local time = redis.call('TIME')
return time[1] * 1000000 + time[2]
