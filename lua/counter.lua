-- A fixed window or a calendar period: every permit returns at `ends`, which the first one sets.

local function expire(state, _, now)
  if state.ends <= now then
    state.used = 0
  end
end

local function change(state, _, by, returns)
  if state.used == 0 then
    state.ends = returns
  end
  state.used = math.max(state.used + by, 0)
end

return expire, change
