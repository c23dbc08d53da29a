-- The usual nginx + Lua limiter at its cheapest: a fixed window, one EVALSHA for each limit,
-- over pooled connections.
-- luacheck: std ngx_lua

local redis = require("nginx.redis")

local COUNT = [[
local used = redis.call("INCR", KEYS[1])
if used == 1 then redis.call("PEXPIRE", KEYS[1], ARGV[2]) end
if used <= tonumber(ARGV[1]) then return 0 end
return redis.call("PTTL", KEYS[1])
]]

local digest

return function(port, key, limits, permits, window_ms)
  local store = redis:new()
  assert(store:connect("127.0.0.1", port, { pool_size = 2048 }))
  digest = digest or assert(store:script("load", COUNT))

  local wait_ms = 0
  for limit = 1, limits do
    wait_ms = assert(store:evalsha(digest, 1, limit .. ":limit:" .. key, permits, window_ms))
    if wait_ms > 0 then break end
  end
  store:set_keepalive()

  if wait_ms > 0 then
    ngx.header["Retry-After"] = math.ceil(wait_ms / 1000)
    return ngx.exit(ngx.HTTP_TOO_MANY_REQUESTS)
  end
end
