-- What every algorithm but the bucket has in common: `used` permits, which all return by `ends`.
-- Held permits are among them. `terms.expire` and `terms.change` know when each one returns.

-- Lets time pass, for a step that wants that many more permits. Returns the permits that are used and not held.
local function advance(state, terms, now, wanted)
  terms.expire(state, terms, now, wanted)
  local used, held = state.used, state.held
  if held > 0 then
    held = state.held_until > now and math.min(held, used) or 0
    state.held = held
  end
  if used == 0 then
    state.born, state.ends = now, 0
  end
  return used - held
end

local function take(state, terms, now, permits)
  terms.change(state, terms, permits, now + terms.span)
end

-- Returns whether the count may now be less than a replica was sure of: permits that were not held came back,
-- or `held` had been cut down to `used` and so was less than the holds.
local function settle(state, terms, _, refund, _, born, returns, held)
  local spent, was_cut = state.used - state.held, false
  if born == state.born then
    was_cut = held > state.held
    state.held = math.max(state.held - held, 0)
  end
  -- A sorted set knows its charges by ticket, so there a stale receipt finds nothing.
  if refund > 0 and (born == state.born or state.set) then
    terms.change(state, terms, -refund, returns)
  elseif terms.is_calendar then
    terms.refund_ended(state, refund, returns)
  end
  return was_cut or state.used - state.held < spent
end

local function idle_at(state)
  return state.used > 0 and state.ends or 0
end

return advance, take, settle, idle_at
