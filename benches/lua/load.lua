-- A wrk script. Arguments: key prefix, number of keys, their order, milliseconds between requests,
-- the bytes of text to post, and perhaps a file of bearer tokens to send in turn.
-- luacheck: globals wrk init request delay done

local before, after, keys, skewed
local sent = 0
local with_tokens = {}

function init(args)
  wrk.headers["accept"] = "*/*"
  wrk.headers["user-agent"] = "benchmark"
  wrk.headers["x-api-key"] = args[1] .. "-#"
  if tonumber(args[5]) > 0 then
    local message = '{"role":"user","content":"' .. ("word "):rep(100) .. '"}'
    local messages = (message .. ","):rep(math.floor(args[5] / 500) - 1) .. message
    wrk.method, wrk.headers["content-type"] = "POST", "application/json"
    wrk.body = '{"user":"ann","max_tokens":10,"messages":[' .. messages .. ']}'
  end
  before, after = wrk.format():match("^(.*)#(.*)$")
  keys, skewed = tonumber(args[2]), args[3] == "skewed"

  if args[6] then
    for token in io.lines(args[6]) do
      wrk.headers["x-api-key"] = args[1] .. "-" .. #with_tokens
      wrk.headers["authorization"] = "Bearer " .. token
      table.insert(with_tokens, wrk.format())
    end
  end

  -- wrk slows down whenever `delay` exists, so it exists only on request.
  local pause = tonumber(args[4])
  if pause > 0 then
    delay = function() return pause end
  end
end

function request()
  sent = sent + 1
  if with_tokens[1] then
    return with_tokens[sent % #with_tokens + 1]
  end
  -- A log-uniform rank gives key k a share of about 1/k, as in Zipf's law.
  local key = skewed and math.floor(keys ^ math.random()) or sent % keys
  return before .. key .. after
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "refused": %d, "failed": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f}',
    summary.requests,
    errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6,
    latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3
  ))
end
