-- The steps that change a state without judging it. Each gets its record's amount and four details.
--
-- A replica restores a count or a ban that Redis has lost. So a step that lowers one on purpose leaves
-- a mark: the present time as the end of a ban. What a replica heard before that is not restored.

-- Ends a charge in a window. Returns whether the count may now be less than a replica was sure of: permits
-- that were not held came back, or `held` had been cut down to `used` and so was less than the holds.
local function settle_window(state, terms, _, refund, _, born, returns, held)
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

local function refund(state, terms, now, _, permits, ...)
  if (terms.settle or settle_window)(state, terms, now, permits, ...) and not terms.is_slots then
    state.banned_until = math.max(state.banned_until, now)
  end
end

local function add(state, terms, now, _, permits, span)
  span = span < 0 and terms.span or span
  -- A window that has opened since must not take on what belongs to the one that is ending.
  local is_for_earlier_window = terms.is_counter and state.ends - now - span > terms.span / 2
  if permits > 0 and not is_for_earlier_window then
    terms.change(state, terms, permits, now + span)
  end
end

-- Adds no more than brings the count up to `total`, so that doing it again adds nothing.
local function restore(state, terms, now, spent, permits, returns, intact_born, heard_at, total)
  permits = math.min(permits, total - math.ceil(spent / terms.unit) - state.held)
  if permits > 0 and returns > now and state.banned_until <= heard_at and state.born ~= intact_born then
    terms.change(state, terms, permits, returns)
    if terms.is_counter then
      state.ends = math.min(state.ends, returns)
    end
  end
end

local function restore_ban(state, _, now, _, _, span, _, heard_at)
  if span > 0 and state.banned_until <= (heard_at < 0 and now or heard_at) then
    state.banned_until = now + span
  end
end

local function ban(state, _, now, _, _, span)
  state.banned_until = now + span
end

-- A calendar keeps its last period's total, which may yet be billed.
local function reset(state, terms, now)
  state.born, state.used, state.ends, state.held, state.banned_until = now, 0, 0, 0, now
  state.tail = terms.is_calendar and state.tail or ''
  if state.set then
    redis.call('DEL', state.set)
  end
end

return { refund, add, restore, restore_ban, ban, reset }
