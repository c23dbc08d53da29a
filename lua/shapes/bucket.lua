-- A token or leaky bucket. `used` is the debt: a permit is `window` units of it, and each
-- microsecond drains `refill` units. `ends` is the number of the last turn, and `tail` is the warmth
-- of a bucket that warms up. Held permits are not debt yet, so they do not drain.
local bucket = {}

local max = math.max
local TURNS = 2 ^ 31

local function warmth(s)
  return #s.tail == 8 and struct.unpack('<d', s.tail) or 0
end

local function set_warmth(s, units)
  s.tail = units > 0 and struct.pack('<d', units) or ''
end

local function drain(s, terms, now)
  local drained = max(now - s.at, 0) * terms.refill
  if s.tail ~= '' then
    set_warmth(s, warmth(s) - max(drained - s.used, 0))
  end
  s.used, s.at = max(s.used - drained, 0), max(s.at, now)
end

function bucket.add(s, terms, permits)
  s.used, s.ends = s.used + permits * terms.window, (s.ends + 1) % TURNS
end

function bucket.tidy(s)
  if s.used == 0 and s.held == 0 and s.tail == '' then
    s.born = s.now
  end
end

function bucket.advance(s, terms)
  if s.held > 0 and s.held_until <= s.now then
    drain(s, terms, s.held_until)
    bucket.add(s, terms, s.held)
    s.born, s.held = s.held_until, 0
  end
  drain(s, terms, s.now)
  bucket.tidy(s)
end

-- Whether it fits, and whether it would if the held permits came back.
function bucket.fit(s, terms, room)
  local over, patience = s.used - room * terms.window, terms.max_wait * terms.refill
  return over + s.held * terms.window <= patience and s.held <= room, over <= patience
end

function bucket.charge(s, terms, cost)
  if terms.hold > 0 then
    return
  end
  if terms.warmup > 0 then
    local warm, before = terms.warmup * terms.refill, warmth(s)
    local after = math.min(before + cost * terms.window, warm)
    local gap_before, gap_after = max(warm / 2 - before, 0), max(warm / 2 - after, 0)
    s.used = s.used + math.ceil(gap_before * gap_before / (warm / 2) - gap_after * gap_after / (warm / 2))
    set_warmth(s, after)
  end
  bucket.add(s, terms, cost)
end

function bucket.give_back(s, terms, permits, turn, held)
  if held > permits then
    bucket.add(s, terms, held - permits)
  elseif held == 0 and permits > 0 and turn == s.ends then
    s.used, s.ends = max(s.used - permits * terms.window, 0), (s.ends - 1) % TURNS
  end
end

function bucket.count(s, terms)
  return math.ceil(s.used / terms.window) + s.held
end

function bucket.idle_at(s, terms)
  local start = s.held > 0 and s.held_until or s.now
  return start + math.ceil((s.used + warmth(s) + s.held * terms.window) / terms.refill)
end

return bucket
