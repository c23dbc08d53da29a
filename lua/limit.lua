-- Runs a batch of limiter steps atomically: the twin of src/limit/algorithm.
--
-- ARGV[1] is the batch and the reply is what each step saw; src/limit/redis/wire describes both.
-- This only decides and writes. Waits and remaining counts are derived from the reply, in Rust.
-- Numbers are packed or formatted by hand, because Lua prints too few digits for microseconds.

local pack, unpack_from, sub, call, KEYS = struct.pack, struct.unpack, string.sub, redis.call, KEYS

-- A state is a head, its shape's tail and, only if one of them is set, the fields that few states need.
local HEAD, HEAD_SIZE, STATE, RARE, RARE_SIZE, HAS_RARE = '<BdddddH', 43, '<BdddddHc0', '<dddd', 32, 128
local TAKE, PEEK, SETTLE, BACKFILL, BAN = 1, 2, 3, 4, 5
local CALENDAR = 2
local MISSING, NOT_TAKEN = '\0', '\255'

local batch = ARGV[1]
local term_count, state_count, at = unpack_from('<HH', batch)

-- A table that is made whole costs a fraction of one that grows field by field.
local all_terms = {}
for i = 1, term_count do
  local code, shadow, capacity, refill, window, warmup, max_wait, ban, hold, lead, bound1, bound2, bound3
  code, shadow, capacity, refill, window, warmup, max_wait, ban, hold, lead, bound1, bound2, bound3, at =
    unpack_from('<BBddddddddddd', batch, at)
  all_terms[i] = {
    code = code, shape = shape_of(code), shadow = shadow == 1, capacity = capacity, refill = refill,
    window = window, warmup = warmup, max_wait = max_wait, ban = ban, hold = hold, lead = lead,
    bound1 = bound1, bound2 = bound2, bound3 = bound3,
  }
end

local function blank_state()
  return {
    index = 0, terms = false, set = false, cost = 0, ticket = 0, now = 0, born = 0, at = 0, expires = 0,
    used = 0, ends = 0, tail = '', skew = 0, held = 0, held_until = 0, banned_until = 0,
  }
end

-- States stay packed between steps. MGET reads a key of another type as missing, and SET replaces it.
local stored = call('MGET', unpack(KEYS, 1, state_count))
-- For each state that changed: KEEP, DELETE or its new expiry; and its sorted set, if it has one.
local expiries, sets = {}, {}
local KEEP, DELETE = 1, 2
local latest_expiry, latest_expiry_text = 0

local function encode(s, tail)
  if s.skew + s.held + s.banned_until == 0 then
    return pack(STATE, s.terms.code, s.born, s.now, s.expires, s.used, s.ends, #tail, tail)
  end
  return pack(STATE, s.terms.code + HAS_RARE, s.born, s.now, s.expires, s.used, s.ends, #tail, tail)
    .. pack(RARE, s.skew, s.held, s.held_until, s.banned_until)
end

-- Moving an expiry, or just writing one out, costs as much as the step. So a key may outlive its
-- state by a tenth of that state's life, and any expiry in that range will do.
local function save(s)
  local index, terms, set = s.index, s.terms, s.set
  local idle_at = terms.shape.idle_at(s, terms)
  local life = (idle_at < s.banned_until and s.banned_until or idle_at) - s.now
  local earliest, latest = now + life, now + life * 1.1
  if life <= 0 then
    s.expires, expiries[index] = 0, DELETE
  -- A sorted set may be new, with no expiry to keep.
  elseif earliest <= s.expires and s.expires <= latest and not set then
    expiries[index] = expiries[index] or KEEP
  else
    if latest_expiry < earliest or latest < latest_expiry then
      latest_expiry = math.min(now + life * 1.08, 2 ^ 53)
      latest_expiry_text = string.format('%d', latest_expiry / 1000 + 1)
    end
    s.expires, expiries[index] = latest_expiry, latest_expiry_text
  end
  stored[index] = encode(s, s.tail)
  if set then
    sets[index] = set
  end
end

-- False for a value that is not a state of this shape.
local function decode(s, packed)
  if #packed < HEAD_SIZE then
    return false
  end
  local code, length
  code, s.born, s.at, s.expires, s.used, s.ends, length = unpack_from(HEAD, packed)
  local size = HEAD_SIZE + length
  s.tail = length > 0 and sub(packed, HEAD_SIZE + 1, size) or ''
  if code == s.terms.code + HAS_RARE and #packed == size + RARE_SIZE then
    s.skew, s.held, s.held_until, s.banned_until = unpack_from(RARE, packed, size + 1)
    return true
  end
  return code == s.terms.code and #packed == size
end

-- Fills `s` with a state as it is now.
local function load(s, index, terms, set)
  local packed, stepped_back = stored[index], false
  s.index, s.terms, s.set = index, terms, set
  s.skew, s.held, s.held_until, s.banned_until = 0, 0, 0, 0
  if packed and decode(s, packed) then
    s.now = now + s.skew
    -- When Redis's clock steps back, the state's own clock carries on from where it was. So the
    -- step earns nothing and costs nothing. A calendar keeps to the real date.
    if s.now < s.at and terms.code ~= CALENDAR then
      s.skew, s.now, stepped_back = s.at - now, s.at, true
    end
  else
    stored[index] = false
    s.now, s.born, s.at, s.expires, s.used, s.ends, s.tail = now, now, 0, 0, 0, 0, ''
  end
  -- A missing state has nothing to expire, unless its sorted set has outlived it.
  if stored[index] or set then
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
local fitting, fitting_count, refused = { blank_state() }, 0, false

-- Returns whether it ends a take that went through.
local function step(action, is_last, terms, index, set, amount, ticket)
  local s = fitting[fitting_count + 1]
  load(s, index, terms, set)
  if action > PEEK then
    local span, born, mark, held
    span, born, mark, held, at = unpack_from('<dddd', batch, at)
    adjust(s, terms, action, amount, ticket, span, born, mark, held)
  end

  reply_count = reply_count + 1
  reply[reply_count] = set and encode(s, terms.shape.digest(s, terms, amount)) or stored[index] or MISSING

  if action <= PEEK then
    if judge(s, terms, amount) then
      s.cost, s.ticket, fitting_count = amount, ticket, fitting_count + 1
    elseif not terms.shadow then
      refused = true
    end
  end
  if not is_last then
    fitting[fitting_count + 1] = fitting[fitting_count + 1] or blank_state()
    return false
  end
  local taken = action == TAKE and not refused
  if taken then
    for i = 1, fitting_count do
      charge(fitting[i])
    end
  else
    reply_count = reply_count + 1
    reply[reply_count] = NOT_TAKEN
  end
  fitting_count, refused = 0, false
  return taken
end

while at <= #batch do
  local action, last, term_index, first_index, count, set_index, amount, ticket
  action, last, term_index, first_index, count, set_index, amount, ticket, at = unpack_from('<BBHHHHdd', batch, at)
  local terms, set = all_terms[term_index], set_index > 0 and KEYS[set_index]
  -- New clients that make the same take all end in the same state, so it is worked out once.
  local first_state, first_expiry
  for index = first_index, first_index + count - 1 do
    local is_new = not stored[index]
    if is_new and first_state then
      stored[index], expiries[index] = first_state, first_expiry
      reply_count = reply_count + 1
      reply[reply_count] = MISSING
    elseif step(action, last == 1, terms, index, set, amount, ticket) and is_new then
      first_state, first_expiry = stored[index], expiries[index]
    end
  end
end

for index = 1, state_count do
  local expiry = expiries[index]
  if expiry == KEEP then
    call('SET', KEYS[index], stored[index], 'KEEPTTL')
  elseif expiry == DELETE then
    call('DEL', KEYS[index])
  elseif expiry then
    call('SET', KEYS[index], stored[index], 'PXAT', expiry)
    if sets[index] then
      call('PEXPIREAT', sets[index], expiry)
    end
  end
end

return table.concat(reply)
