-- A token or leaky bucket. `used` is the debt: a permit is `window` units of it, and each
-- microsecond drains `refill` units. `ends` is the number of the last turn, and `tail` is the warmth
-- of a bucket that warms up. Held permits are not debt yet, so they do not drain.

local function warmth(tail)
  return #tail == 8 and struct.unpack('<d', tail) or 0
end

-- Returns `used` and `tail`. What is left after the debt cools the bucket.
local function drain(used, tail, units)
  if units <= used then
    return units > 0 and used - units or used, tail
  end
  local cooler = tail ~= '' and warmth(tail) - (units - used) or 0
  return 0, cooler > 0 and struct.pack('<d', cooler) or ''
end

-- Adds a cold bucket's surcharge on `units`. Returns `used` and `tail`.
local function warm_up(used, tail, units, warm)
  local before = warmth(tail)
  local after = math.min(before + units, warm)
  local gap_before, gap_after = math.max(warm / 2 - before, 0), math.max(warm / 2 - after, 0)
  local surcharge = math.ceil(gap_before * gap_before / (warm / 2) - gap_after * gap_after / (warm / 2))
  return used + surcharge, struct.pack('<d', after)
end

return drain, warm_up, warmth
