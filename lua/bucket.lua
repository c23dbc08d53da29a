-- A token or leaky bucket. `used` is the debt: a permit is `unit` units of it, and each microsecond
-- drains `refill` units. `ends` is the number of the last turn, and `tail` is the warmth of a bucket
-- that warms up. Held permits are not debt yet, so they do not drain.

local function warmth(state)
  return #state.tail == 8 and struct.unpack('<d', state.tail) or 0
end

-- What is left after the debt cools the bucket.
local function drain(state, units)
  if units > state.used then
    local cooler = warmth(state) - (units - state.used)
    state.used, state.tail = 0, cooler > 0 and struct.pack('<d', cooler) or ''
  elseif units > 0 then
    state.used = state.used - units
  end
end

-- Adds a turn, or undoes the last if `by` is negative.
local function change(state, terms, by)
  state.used = math.max(state.used + by * terms.unit, 0)
  state.ends = (state.ends + (by > 0 and 1 or -1)) % 2 ^ 31
end

-- Lets time pass. Permits that nobody settled become debt. Returns the debt.
local function advance(state, terms, now)
  local at = state.at
  if state.held > 0 and state.held_until <= now then
    drain(state, (state.held_until - at) * terms.refill)
    change(state, terms, state.held)
    at, state.born, state.held = math.max(at, state.held_until), state.held_until, 0
  end
  drain(state, (now - at) * terms.refill)
  if state.used == 0 and state.held == 0 and state.tail == '' then
    state.born = now
  end
  return state.used
end

-- Adds debt, with a cold bucket's surcharge.
local function spend(state, terms, permits)
  local warm = terms.warm
  if warm > 0 then
    local before = warmth(state)
    local after = math.min(before + permits * terms.unit, warm)
    local gap_before, gap_after = math.max(warm / 2 - before, 0), math.max(warm / 2 - after, 0)
    state.used = state.used + math.ceil(gap_before * gap_before / (warm / 2) - gap_after * gap_after / (warm / 2))
    state.tail = struct.pack('<d', after)
  end
  change(state, terms, permits)
end

local function take(state, terms, permits)
  if terms.hold == 0 then
    spend(state, terms, permits)
  end
end

-- Returns whether debt came back.
local function settle(state, terms, now, refund, charged_at, born, turn, held)
  local SHORTEST_HOLD, debt = 1000000, state.used
  local has_queue = terms.patience > 0 and debt > terms.capacity * terms.unit
  if born == state.born and held > 0 then
    state.held = math.max(state.held - held, 0)
    if held > refund then
      spend(state, terms, held - refund)
    end
  elseif born == state.born and turn == state.ends and refund > 0 then
    change(state, terms, -refund)
  elseif not has_queue and (held == 0 or state.born >= charged_at + SHORTEST_HOLD) then
    local undrained = refund * terms.unit - math.max(now - charged_at, 0) * terms.refill
    state.used = math.max(debt - math.max(undrained, 0), 0)
  end
  return state.used < debt
end

local function idle_at(state, terms, now)
  local units = state.used + warmth(state) + state.held * terms.unit
  return (state.held > 0 and state.held_until or now) + math.ceil(units / terms.refill)
end

return advance, take, settle, idle_at, change
