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

return advance
