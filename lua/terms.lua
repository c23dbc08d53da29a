-- A rule's terms, as src/limit/redis/wire writes them, joined with the functions of its algorithm.
-- Redis builds every function anew for each call, so only the algorithms in use are loaded.

return function(batch, position, redis_now)
  local CALENDAR, BUCKET, SLICES, LOG, SLOTS, SLICES_IN_A_WINDOW = 2, 3, 4, 5, 6, 100
  local shape, flags, capacity, window, span, ban, hold, extras = struct.unpack('<BBddddd', batch, position)
  local terms = {
    shape = shape,
    is_shadow = flags % 2 == 1,
    capacity = capacity,
    span = span,
    ban = ban,
    hold = hold,
    -- In a window a permit is one unit, and no request may wait for it.
    unit = 1,
    patience = 0,
    slice = window / SLICES_IN_A_WINDOW,
  }
  if shape == BUCKET then
    terms.unit, terms.refill, terms.patience, terms.warm = window, struct.unpack('<ddd', batch, extras)
    if flags >= 2 then
      terms.is_measured = true
      terms.advance, terms.take, terms.settle, terms.idle_at, terms.change = require('measured')
    else
      terms.advance, terms.take, terms.settle, terms.idle_at, terms.change = require('bucket')
    end
    return terms
  end
  local calendar_idle_at, refund_ended
  if shape == SLICES then
    terms.expire, terms.change = require('slices')
  elseif shape >= LOG then
    terms.is_slots, terms.expire, terms.change, terms.digest = shape == SLOTS, require('log')
  else
    terms.is_counter, terms.expire, terms.change, calendar_idle_at, refund_ended = true, require('counter')
  end
  terms.advance, terms.take = require('window'), terms.change
  if shape == CALENDAR then
    -- Lua has no time zones, so the terms bring the three period boundaries around now.
    local first, second, third = struct.unpack('<ddd', batch, extras)
    terms.span = (first > redis_now and first or second > redis_now and second or third) - redis_now
    terms.is_calendar, terms.window, terms.idle_at, terms.refund_ended = true, window, calendar_idle_at, refund_ended
  end
  return terms
end
