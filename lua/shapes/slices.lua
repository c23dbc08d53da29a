-- A sliding window. `tail` lists the slices in use, oldest first: for each, the low byte of the
-- number of the slice in which it returns, and a 40-bit count. Slices are numbered from `born`.
local slices = {}

local pack, unpack_from = struct.pack, struct.unpack
local SLICES, RUN, RUN_SIZE, MOST = 100, '<BI5', 6, 2 ^ 40 - 1

-- Fewer than 256 slices are ever in use, so the low byte places a run against the last.
local function run_at(s, width, position)
  local low_byte, permits = unpack_from(RUN, s.tail, position)
  local last = (s.ends - s.born) / width
  return last - (last - low_byte) % 256, permits
end

-- Changes one slice's count. Nearly always that is the last, so it looks backwards.
local function change(s, width, slice, by)
  local position, before, after, permits = #s.tail - RUN_SIZE + 1, 0, 1, 0
  while position > 0 do
    local found, count = run_at(s, width, position)
    if found <= slice then
      after = position + RUN_SIZE
      before, permits = found == slice and position - 1 or after - 1, found == slice and count or 0
      break
    end
    position = position - RUN_SIZE
  end
  local total = math.max(math.min(permits + by, MOST), 0)
  if after > #s.tail then
    local last = total > 0 and slice or before > 0 and run_at(s, width, before - RUN_SIZE + 1) or 0
    s.ends = s.born + last * width
  end
  local run = total > 0 and pack(RUN, slice % 256, total) or ''
  s.tail = s.tail:sub(1, before) .. run .. s.tail:sub(after)
  s.used = s.used + total - permits
end

function slices.expire(s, terms)
  if s.ends <= s.now then
    s.used, s.tail = 0, ''
    return
  end
  local width, position = terms.window / SLICES, 1
  while position < #s.tail do
    local slice, permits = run_at(s, width, position)
    if s.born + slice * width > s.now then
      break
    end
    s.used, position = s.used - permits, position + RUN_SIZE
  end
  if position > 1 then
    s.tail = s.tail:sub(position)
  end
end

function slices.add(s, terms, permits, returns)
  local width = terms.window / SLICES
  local ends = returns + (s.born - returns) % width
  local slice = (ends - s.born) / width
  if ends > s.ends then
    s.used, s.ends, s.tail = s.used + permits, ends, s.tail .. pack(RUN, slice % 256, permits)
  else
    change(s, width, slice, permits)
  end
end

function slices.give_back(s, terms, permits, returns)
  local width = terms.window / SLICES
  change(s, width, (returns - s.born) / width, -permits)
end

return slices
