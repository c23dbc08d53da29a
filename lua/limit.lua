-- Runs a batch of limiter steps atomically: the twin of src/limit/algorithm.
--
-- The last argument is the batch and the reply is what each step saw; src/limit/redis/wire describes both.
-- This only decides and writes. Waits and remaining counts are derived from the reply, in Rust.

local JUDGE, TAKE, CONFIRM, REFUND = 1, 3, 4, 5
local MISSING, NOT_TAKEN = '\0', '\255'
local KEEP, DELETE = 1, 2

local redis_now = require('clock')
local encode, decode = require('state')
local read_terms = require('terms')

local batch, keys = ARGV[#ARGV], #ARGV > 1 and ARGV or KEYS
local call_number, state_count, position = struct.unpack('<dHH', batch)
local is_empty, reply_key = position > #batch, call_number > 0 and keys[state_count + 1]

-- States stay packed between steps. MGET reads a key of another type as missing, and SET replaces it.
local stored
if keys == KEYS then
  stored = redis.call('MGET', unpack(keys, 1, reply_key and state_count + 1 or state_count))
else
  -- Keys from several slots of a Cluster come as arguments. Each has to be here, before anything is written.
  stored = {}
  for index = 1, #keys - 1 do
    local read = redis.pcall('MGET', keys[index])
    if read.err then
      return redis.error_reply('TRYAGAIN ' .. read.err)
    end
    stored[index] = read[1]
  end
end

-- A call runs once. A replica that missed its reply asks again with the same number and no steps.
local last_reply = stored[state_count + 1]
if last_reply and #last_reply >= 16 and struct.unpack('<d', last_reply) >= call_number then
  return last_reply
end

-- The state that the current step works on. Always call it `state`: see src/limit/redis/script.rs.
local state = {}
-- For each state that changed: KEEP, DELETE or its new expiry, and the sorted set that gets that expiry too.
local expiries, sets = { nil }, nil
local last_expiry, last_expiry_text = 0, nil

-- Moving an expiry, or just spelling one, costs as much as a step. So a key may outlive its state by a
-- tenth of that state's life, and any expiry in that range will do.
local function save(index, terms, now)
  local idle_at, banned_until, expires = terms.idle_at, state.banned_until, state.expires
  idle_at = idle_at and idle_at(state, terms, now) or state.used > 0 and state.ends or 0
  local life = (idle_at > banned_until and idle_at or banned_until) - now
  local earliest, latest = redis_now + life, redis_now + life * 1.1
  -- The mark of a reset or a refund has to last as long as what it cleared would have.
  if banned_until > 0 and expires > latest then
    earliest, latest = expires, expires
  end
  if earliest <= redis_now then
    state.expires, expiries[index] = 0, DELETE
  elseif earliest <= expires and expires <= latest and not (state.set and state.may_lack_expiry) then
    expiries[index] = expiries[index] or KEEP
  else
    if last_expiry < earliest or latest < last_expiry then
      last_expiry = math.min(earliest + (latest - earliest) * 0.8, 2 ^ 53)
      last_expiry_text = string.format('%d', math.floor(last_expiry / 1000) + 1)
    end
    state.expires, expiries[index] = last_expiry, last_expiry_text
    if state.set then
      sets = sets or {}
      sets[index] = state.used > 0 and state.set
    end
  end
  state.at = now
  stored[index] = encode(state, terms.shape, state.tail)
end

-- Judges `permits`, starts a ban if they earn one, and with `charge` takes them if they fit.
-- Returns the state that it judged, and whether they fit.
local function check(index, terms, permits, charge)
  local found, is_changed = decode(state, terms.shape, stored[index]), false
  local now = redis_now + state.skew
  if now < state.at then
    now, is_changed = require('step_back')(state, terms, redis_now), true
    found = encode(state, terms.shape, state.tail)
  end
  local spent, room = terms.advance(state, terms, now, permits), terms.capacity - permits
  if state.set then
    found = encode(state, terms.shape, terms.digest(state, terms, permits))
  end
  local over, held, fits = spent - room * terms.unit - terms.patience, state.held, false
  if state.banned_until <= now then
    if room >= 0 and over <= 0 then
      fits = held == 0 or (held <= room or terms.is_measured) and over + held * terms.unit <= 0
    elseif terms.ban > 0 then
      state.banned_until, is_changed = now + terms.ban, true
    end
  end
  if fits and charge then
    terms.take(state, terms, permits, now + terms.span)
    if terms.hold > 0 then
      state.held, state.held_until = held + permits, math.max(state.held_until, now + terms.hold)
    end
  end
  if is_changed or fits and charge then
    save(index, terms, now)
  end
  return found, fits
end

local reply, reply_count = { struct.pack('<dd', call_number, redis_now), nil }, 1
local terms_at_position, updates = {}, nil
-- Whether a claim of the current take has refused, and whether the last take went through.
local refused, taken = false, false

while position <= #batch do
  local step, terms_at, first, count, set, amount
  step, terms_at, first, count, set, amount, state.ticket, position = struct.unpack('<BHHHHdd', batch, position)
  local terms = terms_at_position[terms_at] or read_terms(batch, terms_at, redis_now)
  terms_at_position[terms_at], state.set = terms, set > 0 and keys[set]

  if step > CONFIRM then
    updates = updates or require('update')
    decode(state, terms.shape, stored[first])
    local now = redis_now + state.skew
    now = now < state.at and require('step_back')(state, terms, redis_now) or now
    -- Only a refund can do without the exact count.
    local written_at, spent = state.at, terms.advance(state, terms, now, step == REFUND and 0 or math.huge)
    updates[step - CONFIRM](state, terms, now, spent, amount, struct.unpack('<dddd', batch, position))
    save(first, terms, now)
    local left = state.set and encode(state, terms.shape, terms.digest(state, terms, amount)) or stored[first]
    reply_count, position = reply_count + 1, position + 32
    reply[reply_count] = left .. struct.pack('<d', written_at)
  elseif step == CONFIRM then
    if taken then
      check(first, terms, amount, true)
    end
  else
    -- New clients that make the same take all end in the same state, so it is worked out once.
    local new_state, new_expiry
    for index = first, first + count - 1 do
      reply_count = reply_count + 1
      if new_state and not stored[index] then
        stored[index], expiries[index], reply[reply_count] = new_state, new_expiry, MISSING
      else
        local found, fits = check(index, terms, amount, step == TAKE and not refused)
        reply[reply_count], refused = found or MISSING, refused or not (fits or terms.is_shadow)
        if step ~= JUDGE then
          taken, refused = step == TAKE and not refused, false
          if not taken then
            reply_count = reply_count + 1
            reply[reply_count] = NOT_TAKEN
          elseif fits and not found then
            new_state, new_expiry = stored[index], expiries[index]
          end
        end
      end
    end
  end
end

local call = redis.call
for index = 1, state_count do
  local expiry = expiries[index]
  if expiry == KEEP then
    call('SET', keys[index], stored[index], 'KEEPTTL')
  elseif expiry == DELETE then
    call('DEL', keys[index])
  elseif expiry then
    call('SET', keys[index], stored[index], 'PXAT', expiry)
    if sets and sets[index] then
      call('PEXPIREAT', sets[index], expiry)
    end
  end
end

reply = table.concat(reply)
-- A call that changed nothing may as well not have run. An empty one keeps its late twin from running.
if reply_key and (is_empty or next(expiries)) then
  call('SET', reply_key, reply, 'EX', '3600')
end
return reply
