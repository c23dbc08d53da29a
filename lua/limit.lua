-- Runs a batch of limiter steps atomically: the twin of src/limit/algorithm.
--
-- ARGV[1] is the batch and the reply is what each step saw; src/limit/redis/wire.rs describes both.
-- This only decides and writes. Waits and remaining counts are derived from the reply, in Rust.
-- Numbers are packed or formatted by hand, because Lua prints too few digits for microseconds.

local pack, unpack_from, byte, call, KEYS = struct.pack, struct.unpack, string.byte, redis.call, KEYS

local STATE, STATE_HEAD = '<BddddddddHc0', 67
local TAKE, PEEK, SETTLE, BACKFILL, BAN = 1, 2, 3, 4, 5
local CALENDAR = 2

local batch = ARGV[1]
local term_count, state_count, at = unpack_from('<HH', batch)

local all_terms = {}
for i = 1, term_count do
  local t, shadow = {}
  t.code, shadow, t.capacity, t.refill, t.window, t.warmup, t.max_wait, t.ban, t.hold, t.lead,
    t.bound1, t.bound2, t.bound3, at = unpack_from('<BBddddddddddd', batch, at)
  t.shadow = shadow == 1
  t.shape = shape_of(t.code)
  all_terms[i] = t
end

-- States stay packed between steps. MGET reads a key of another type as missing, and SET replaces it.
local stored = call('MGET', unpack(KEYS, 1, state_count))
-- For each state that changed: when it expires, or 0 to delete it; and its sorted set, if it has one.
local expiries, sets = {}, {}

local function encode(s, tail)
  return pack(STATE, s.terms.code, s.born, s.now, s.skew, s.held, s.held_until, s.banned_until,
    s.used, s.ends, #tail, tail)
end

local function save(s)
  local index, terms = s.index, s.terms
  local expiry = terms.shape.idle_at(s, terms)
  if expiry < s.banned_until then
    expiry = s.banned_until
  end
  stored[index], expiries[index] = encode(s, s.tail), expiry > s.now and expiry - s.skew or 0
  if s.set then
    sets[index] = s.set
  end
end

-- Fills `s` with a state as it is now.
local function load(s, index, terms, set_index)
  local packed, stepped_back = stored[index], false
  s.index, s.terms, s.set = index, terms, set_index > 0 and KEYS[set_index]
  local code, length_low, length_high
  if packed then
    code, length_low, length_high = byte(packed), byte(packed, STATE_HEAD - 1, STATE_HEAD)
  end
  if code == terms.code and length_high and #packed == STATE_HEAD + length_low + 256 * length_high then
    local _
    _, s.born, s.at, s.skew, s.held, s.held_until, s.banned_until, s.used, s.ends, s.tail = unpack_from(STATE, packed)
    s.now = now + s.skew
    -- When Redis's clock steps back, the state's own clock carries on from where it was. So the
    -- step earns nothing and costs nothing. A calendar keeps to the real date.
    if s.now < s.at and code ~= CALENDAR then
      s.skew, s.now, stepped_back = s.at - now, s.at, true
    end
  else
    stored[index] = false
    s.now, s.born, s.at, s.skew, s.held, s.held_until, s.banned_until = now, now, 0, 0, 0, 0, 0
    s.used, s.ends, s.tail = 0, 0, ''
  end
  -- A missing state has nothing to expire, unless its sorted set has outlived it.
  if stored[index] or s.set then
    terms.shape.advance(s, terms)
  end
  if stepped_back then
    save(s)
  end
end

local function judge(s, terms, cost)
  if s.banned_until > s.now then
    return false
  end
  local fits, may_fit = false, false
  if cost <= terms.capacity then
    fits, may_fit = terms.shape.fit(s, terms, terms.capacity - cost)
  end
  if not (fits or may_fit) and terms.ban > 0 then
    s.banned_until = s.now + terms.ban
    save(s)
  end
  return fits
end

local function charge(s)
  local terms = s.terms
  terms.shape.charge(s, terms, s.cost, s.ticket)
  if terms.hold > 0 then
    s.held, s.held_until = s.held + s.cost, math.max(s.held_until, s.now + terms.hold)
  end
  save(s)
end

local function adjust(s, terms, action, amount, ticket, span, born, mark, held)
  if action == SETTLE then
    if born == s.born then
      s.held = math.max(s.held - held, 0)
    end
    -- A sorted set knows its charges by ticket, so a stale one finds nothing.
    if born == s.born or s.set then
      terms.shape.give_back(s, terms, amount, mark, held, ticket)
    end
  elseif action == BACKFILL then
    -- In a restore, `held` is the count to bring the state up to.
    if held > 0 then
      amount = math.min(amount, held - terms.shape.count(s, terms))
    end
    if amount > 0 then
      terms.shape.add(s, terms, amount, s.now + span, ticket)
    end
  elseif action == BAN then
    s.banned_until = span > 0 and s.now + span or 0
  else
    s.held, s.banned_until, s.used, s.ends, s.tail = 0, 0, 0, 0, ''
    if s.set then
      call('DEL', s.set)
    end
  end
  terms.shape.tidy(s)
  save(s)
end

local reply, reply_count = { pack('<d', now) }, 1
-- The targets of the current take that have room. A table for each key would cost more than the
-- step itself, so these are used again.
local fitting, fitting_count, refused = { {} }, 0, false

local function step(action, is_last, terms, index, set_index, amount, ticket)
  local s = fitting[fitting_count + 1]
  load(s, index, terms, set_index)
  if action > PEEK then
    local span, born, mark, held
    span, born, mark, held, at = unpack_from('<dddd', batch, at)
    adjust(s, terms, action, amount, ticket, span, born, mark, held)
  end

  reply_count = reply_count + 1
  reply[reply_count] = s.set and encode(s, terms.shape.digest(s, terms, amount)) or stored[index] or '\0'

  if action <= PEEK then
    if judge(s, terms, amount) then
      s.cost, s.ticket, fitting_count = amount, ticket, fitting_count + 1
      fitting[fitting_count + 1] = fitting[fitting_count + 1] or {}
    elseif not terms.shadow then
      refused = true
    end
  end
  if is_last then
    local taken = action == TAKE and not refused
    for i = 1, taken and fitting_count or 0 do
      charge(fitting[i])
    end
    fitting_count, refused, reply_count = 0, false, reply_count + 1
    reply[reply_count] = taken and '\1' or '\0'
    return taken
  end
end

local is_first = true
while at <= #batch do
  local action, last, term_index, index, set_index, amount, ticket
  action, last, term_index, index, set_index, amount, ticket, at = unpack_from('<BBHHHdd', batch, at)
  local terms = all_terms[term_index]
  -- New clients that make the same lone take all end in the same state, so it is worked out once.
  local is_new = not stored[index] and action == TAKE and is_first and last == 1 and set_index == 0
  if is_new and terms.first_cost == amount then
    stored[index], expiries[index] = terms.first_state, terms.first_expiry
    reply_count = reply_count + 1
    reply[reply_count] = '\0\1'
  elseif step(action, last == 1, terms, index, set_index, amount, ticket) and is_new then
    terms.first_cost, terms.first_state, terms.first_expiry = amount, stored[index], expiries[index]
  end
  is_first = last == 1
end

-- Quiet keys in one batch mostly expire together, so the last expiry's text is kept.
local last_expiry, expiry_ms
for index = 1, state_count do
  local expiry = expiries[index]
  if expiry == 0 then
    call('DEL', KEYS[index])
  elseif expiry then
    if expiry ~= last_expiry then
      last_expiry, expiry_ms = expiry, string.format('%d', math.min(expiry, 2 ^ 53) / 1000 + 1)
    end
    call('SET', KEYS[index], stored[index], 'PXAT', expiry_ms)
    if sets[index] then
      call('PEXPIREAT', sets[index], expiry_ms)
    end
  end
end

return table.concat(reply)
