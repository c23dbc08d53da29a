-- Runs a batch of limiter steps atomically: the twin of src/limit/algorithm.
--
-- ARGV[1] is the batch and the reply is what each step saw; src/limit/redis/wire.rs describes both.
-- This only decides and writes. Waits and remaining counts are derived from the reply, in Rust.
-- Numbers are packed or formatted by hand, because Lua prints too few digits for microseconds.

local pack, unpack_from, max, min = struct.pack, struct.unpack, math.max, math.min

local STATE, STATE_HEAD = '<BddddddddHc0', 67
local TAKE, PEEK, SETTLE, BACKFILL, BAN = 1, 2, 3, 4, 5
local CALENDAR = 2
local LATEST = 2 ^ 53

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

-- MGET reads a key of another type as missing, and SET replaces it.
local stored = redis.call('MGET', unpack(KEYS, 1, state_count))
local states, changed, changed_count = {}, {}, 0

local function touch(s)
  if not s.changed then
    changed_count = changed_count + 1
    s.changed, changed[changed_count] = true, s
  end
  s.packed = false
end

local function load(index, terms, set_index)
  local s = states[index]
  if s then
    return s
  end
  local packed = stored[index]
  s = {
    terms = terms, key = KEYS[index], set = KEYS[set_index], packed = '\0', changed = false, now = now,
    born = now, at = now, skew = 0, held = 0, held_until = 0, banned_until = 0, used = 0, ends = 0, tail = '',
  }
  states[index] = s
  if packed and #packed >= STATE_HEAD and packed:byte() == terms.code
      and #packed == STATE_HEAD + unpack_from('<H', packed, STATE_HEAD - 1) then
    local _
    _, s.born, s.at, s.skew, s.held, s.held_until, s.banned_until, s.used, s.ends, s.tail = unpack_from(STATE, packed)
    s.packed, s.now = packed, now + s.skew
    -- When Redis's clock steps back, the state's own clock carries on from where it was. So the
    -- step earns nothing and costs nothing. A calendar keeps to the real date.
    if s.now < s.at and terms.code ~= CALENDAR then
      s.skew, s.now = s.at - now, s.at
      touch(s)
    end
  end
  terms.shape.advance(s, terms)
  return s
end

local function encode(s)
  local packed = pack(STATE, s.terms.code, s.born, s.now, s.skew, s.held, s.held_until, s.banned_until,
    s.used, s.ends, #s.tail, s.tail)
  s.packed = packed
  return packed
end

local reply, reply_count = { pack('<d', now) }, 1

local function report(s, terms, amount)
  reply_count = reply_count + 1
  local digest = terms.shape.digest
  if digest then
    s.tail = digest(s, terms, amount)
    reply[reply_count] = encode(s)
    s.tail, s.packed = '', false
  else
    reply[reply_count] = s.packed or encode(s)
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
    touch(s)
  end
  return fits
end

local function charge(s, terms, cost, ticket)
  terms.shape.charge(s, terms, cost, ticket)
  if terms.hold > 0 then
    s.held, s.held_until = s.held + cost, max(s.held_until, s.now + terms.hold)
  end
  touch(s)
end

-- The targets of the current take that have room, four values each.
local fitting, fitting_count, refused = {}, 0, false

while at <= #batch do
  local action, is_last, term_index, index, set_index, amount, ticket
  action, is_last, term_index, index, set_index, amount, ticket, at = unpack_from('<BBHHHdd', batch, at)
  local terms = all_terms[term_index]
  local s = load(index, terms, set_index)
  local taken = false

  if action == TAKE or action == PEEK then
    report(s, terms, amount)
    if judge(s, terms, amount) then
      fitting[fitting_count + 1], fitting[fitting_count + 2] = s, terms
      fitting[fitting_count + 3], fitting[fitting_count + 4] = amount, ticket
      fitting_count = fitting_count + 4
    elseif not terms.shadow then
      refused = true
    end
    if is_last == 1 then
      taken = action == TAKE and not refused
      for i = 1, taken and fitting_count or 0, 4 do
        charge(fitting[i], fitting[i + 1], fitting[i + 2], fitting[i + 3])
      end
      fitting_count, refused = 0, false
    end
  else
    local span, born, mark, held
    span, born, mark, held, at = unpack_from('<dddd', batch, at)
    if action == SETTLE then
      -- A sorted set knows its charges by ticket, so a stale one finds nothing.
      if born == s.born then
        s.held = max(s.held - held, 0)
      end
      if born == s.born or s.set then
        terms.shape.give_back(s, terms, amount, mark, held, ticket)
      end
    elseif action == BACKFILL then
      terms.shape.add(s, terms, amount, s.now + span, ticket)
    elseif action == BAN then
      s.banned_until = span > 0 and s.now + span or 0
    else
      s.held, s.banned_until, s.used, s.ends, s.tail = 0, 0, 0, 0, ''
      if s.set then
        redis.call('DEL', s.set)
      end
    end
    terms.shape.tidy(s)
    touch(s)
    report(s, terms, amount)
  end

  if is_last == 1 then
    reply_count = reply_count + 1
    reply[reply_count] = taken and '\1' or '\0'
  end
end

-- Quiet keys in one batch mostly expire together, so the last expiry's text is kept.
local last_expiry, last_expiry_text
for i = 1, changed_count do
  local s = changed[i]
  local expiry = max(s.terms.shape.idle_at(s, s.terms), s.banned_until)
  if expiry <= s.now then
    redis.call('DEL', s.key)
  else
    if expiry - s.skew ~= last_expiry then
      last_expiry = expiry - s.skew
      last_expiry_text = string.format('%d', min(last_expiry, LATEST) / 1000 + 1)
    end
    redis.call('SET', s.key, s.packed or encode(s), 'PXAT', last_expiry_text)
    if s.set then
      redis.call('PEXPIREAT', s.set, last_expiry_text)
    end
  end
end

return table.concat(reply)
