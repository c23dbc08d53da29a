-- A bucket whose charges are measured. `used` is the debt, as in bucket.lua. But a reservation is debt
-- from the start, so that the rate is not lost while it is out, and `held` only counts what may come back.

-- Lets time pass. Returns the debt less what is held, which may be negative.
local function advance(state, terms, now)
  state.used = math.max(state.used - math.max(now - state.at, 0) * terms.refill, 0)
  if state.used == 0 then
    state.born = now
  end
  if state.used == 0 or state.held_until <= now then
    state.held = 0
  end
  return state.used - state.held * terms.unit
end

local function change(state, terms, by)
  state.used = math.max(state.used + by * terms.unit, 0)
end

-- Returns whether debt came back. A bucket that has been full since the charge has nothing to return.
local function settle(state, terms, _, refund, _, born, _, held)
  local debt = state.used
  if born == state.born then
    state.held = math.max(state.held - held, 0)
    change(state, terms, -refund)
  end
  return state.used < debt
end

local function idle_at(state, terms, now)
  return now + math.ceil(state.used / terms.refill)
end

return advance, change, settle, idle_at, change
