-- A sliding window's tail lists the slices in use, oldest first: for each, the low byte of the
-- number of the slice in which it returns, and a 40-bit count. Slices are numbered from `born`, and
-- the last ends at `ends`.

-- Fewer than 256 slices are ever in use, so the low byte places a run against the last.
local function run_at(tail, position, last)
  local low_byte, permits = struct.unpack('<BI5', tail, position)
  return last - (last - low_byte) % 256, permits
end

-- Drops the slices that have returned.
local function expire(state, terms, now)
  local RUN_SIZE, born, ends, tail, width = 6, state.born, state.ends, state.tail, terms.slice
  if ends <= now then
    state.used, state.tail = 0, ''
    return
  end
  -- Mostly none has, and the first byte shows that.
  local last, position = (ends - born) / width, 1
  while position <= #tail and ends - (last - string.byte(tail, position)) % 256 * width <= now do
    local _, permits = run_at(tail, position, last)
    state.used, position = state.used - permits, position + RUN_SIZE
  end
  if position > 1 then
    state.tail = tail:sub(position)
  end
end

-- Adds `by`, which may be negative, to the slice that holds `returns`.
local function change(state, terms, by, returns)
  local RUN, RUN_SIZE, MOST, born, tail, width = '<BI5', 6, 2 ^ 40 - 1, state.born, state.tail, terms.slice
  local last, slice = (state.ends - born) / width, (returns - born + (born - returns) % width) / width
  if slice > last and by > 0 then
    state.used, state.ends = state.used + by, born + slice * width
    state.tail = tail .. struct.pack(RUN, slice % 256, by)
    return
  end
  -- Nearly always it is the last, so this looks backwards.
  local before, after, permits = 0, 1, 0
  for position = #tail - RUN_SIZE + 1, 1, -RUN_SIZE do
    local found, count = run_at(tail, position, last)
    if found <= slice then
      after = position + RUN_SIZE
      before, permits = found == slice and position - 1 or after - 1, found == slice and count or 0
      break
    end
  end
  local total = math.max(math.min(permits + by, MOST), 0)
  if after > #tail then
    last = total > 0 and slice or before > 0 and run_at(tail, before - RUN_SIZE + 1, last) or 0
  end
  local run = total > 0 and struct.pack(RUN, slice % 256, total) or ''
  state.used, state.ends = state.used + total - permits, born + last * width
  state.tail = tail:sub(1, before) .. run .. tail:sub(after)
end

return expire, change
