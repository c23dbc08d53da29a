-- Runs a batch of limiter steps atomically: the twin of src/limit/algorithm.
--
-- ARGV[1] is the batch and the reply is what each step saw; src/limit/redis/wire describes both.
-- This only decides and writes. Waits and remaining counts are derived from the reply, in Rust.
--
-- Redis builds every table and closure anew for each call, and that would cost more than a step. So
-- a step is one run of statements on local variables, and the helpers are pure functions.

local JUDGE, PEEK, TAKE, CONFIRM, SETTLE, BACKFILL, BAN, RESET = 1, 2, 3, 4, 5, 6, 7, 8
local CALENDAR, BUCKET, SLICES, LOG, SLOTS = 2, 3, 4, 5, 6
local SLICES_IN_A_WINDOW, TURNS = 100, 2 ^ 31
local MISSING, NOT_TAKEN = '\0', '\255'
local KEEP, DELETE = 1, 2

local pack, unpack_from, call, max, KEYS = struct.pack, struct.unpack, redis.call, math.max, KEYS
local redis_now = require('clock')
local encode, decode = require('state')
-- Each shape's helpers are loaded by the first step that needs them.
local drain, warm_up, warmth, expire_slices, change_slice, expire_log, change_log, digest

local batch = ARGV[1]
local state_count, position = unpack_from('<HH', batch)
-- States stay packed between steps. MGET reads a key of another type as missing, and SET replaces it.
local stored = call('MGET', unpack(KEYS, 1, state_count))
-- For each state that changed: KEEP, DELETE or its new expiry; and its sorted set, if it has one.
local expiries, sets = {}, {}
local latest_expiry, latest_expiry_text = 0, nil
local reply, reply_count = { pack('<d', redis_now) }, 1
-- Whether a target of the current op has refused, and whether the last op was a take that went through.
local refused, taken = false, false

while position <= #batch do
  local action, terms_at, first_index, count, set_index, amount, ticket
  action, terms_at, first_index, count, set_index, amount, ticket, position = unpack_from('<BHHHHdd', batch, position)
  local shape, shadow, capacity, window, span, ban, hold, extras_at = unpack_from('<BBddddd', batch, terms_at)
  local set, room = set_index > 0 and KEYS[set_index], capacity - amount
  local is_bucket, width = shape == BUCKET, window / SLICES_IN_A_WINDOW

  -- In a window a permit is one unit, and no request may wait for it.
  local unit, patience, refill, warm = 1, 0, nil, nil
  if is_bucket then
    unit, refill, patience, warm = window, unpack_from('<ddd', batch, extras_at)
    if not drain then
      drain, warm_up, warmth = require('bucket')
    end
  elseif shape == CALENDAR then
    -- Lua has no time zones, so the terms bring the three period boundaries around now.
    local first, second, third = unpack_from('<ddd', batch, extras_at)
    span = (first > redis_now and first or second > redis_now and second or third) - redis_now
  elseif shape == SLICES and not expire_slices then
    expire_slices, change_slice = require('slices')
  elseif shape >= LOG and not expire_log then
    expire_log, change_log, digest = require('log')
  end

  local receipt_born, receipt_mark, receipt_held
  if action >= SETTLE then
    span, receipt_born, receipt_mark, receipt_held, position = unpack_from('<dddd', batch, position)
  elseif action == CONFIRM and not taken then
    count = 0
  end

  -- New clients that make the same take all end in the same state, so it is worked out once.
  local first_state, first_expiry
  for index = first_index, first_index + count - 1 do
    if first_state and not stored[index] then
      stored[index], expiries[index] = first_state, first_expiry
      reply_count = reply_count + 1
      reply[reply_count] = MISSING
    else
      -- 1. Read.
      local seen, born, at, expires, used, ends, tail, skew, held, held_until, banned_until =
        decode(stored[index], shape)
      local now, is_new, is_changed = redis_now + skew, not seen, action >= SETTLE
      -- When Redis's clock steps back, the state's own clock carries on from where it was. So the
      -- step earns nothing and costs nothing. A calendar keeps to the real date.
      if now < at and shape ~= CALENDAR then
        now, skew, is_changed = at, at - redis_now, true
        seen = encode(shape, born, at, expires, used, ends, tail, skew, held, held_until, banned_until)
      end
      if action == BAN then
        banned_until = span > 0 and now + span or 0
      elseif action == RESET then
        used, ends, tail, held, banned_until = 0, 0, '', 0, 0
        if set then
          call('DEL', set)
        end
      end

      -- 2. Let time pass. Permits that nobody settled count as spent.
      if held > 0 and held_until <= now then
        if is_bucket then
          used, tail = drain(used, tail, (held_until - at) * refill)
          born, at, used, ends = held_until, max(at, held_until), used + held * unit, (ends + 1) % TURNS
        end
        held = 0
      end
      if is_bucket then
        used, tail = drain(used, tail, (now - at) * refill)
      elseif set then
        -- An earlier step of this batch may have done it.
        if at ~= now then
          used, ends = expire_log(set, ends, now)
        end
      elseif ends <= now then
        used, tail = 0, ''
      elseif shape == SLICES then
        used, tail = expire_slices(born, used, ends, tail, width, now)
      end
      -- A window's count includes its held permits, which leave with the rest. A bucket's debt does not.
      local spent = used
      if not is_bucket then
        held = held < used and held or used
        spent, ends = used - held, used > 0 and ends or 0
      end
      if used == 0 and held == 0 and tail == '' then
        born = now
      end
      if set and (action == JUDGE or action == PEEK or action == TAKE) then
        local summary = digest(set, used, room, shape == SLOTS)
        seen = encode(shape, born, now, expires, used, ends, summary, skew, held, held_until, banned_until)
      end

      -- 3. Decide how many permits to add, and when they return.
      local permits, returns = 0, now + span
      if action <= CONFIRM then
        local over, is_banned = spent - room * unit, banned_until > now
        local fits_but_for_held = room >= 0 and over <= patience
        local fits = not is_banned and held <= room and over + held * unit <= patience
        if ban > 0 and not (is_banned or fits_but_for_held) then
          banned_until, is_changed = now + ban, true
        end
        refused = refused or not fits and shadow == 0
        if fits and action >= TAKE and not refused then
          permits, is_changed = amount, true
          if hold > 0 then
            permits, held, held_until = is_bucket and 0 or amount, held + amount, max(held_until, now + hold)
          elseif is_bucket and warm > 0 then
            used, tail = warm_up(used, tail, amount * unit, warm)
          end
        end
      -- A sorted set knows its charges by ticket, so there a stale receipt finds nothing.
      elseif action == SETTLE and (receipt_born == born or set) then
        permits, returns = -amount, receipt_mark
        held = receipt_born == born and max(held - receipt_held, 0) or held
        if is_bucket and (receipt_held > 0 or receipt_mark ~= ends) then
          -- Held permits become debt unless they come back, and only the last turn can be undone.
          permits = max(receipt_held - amount, 0)
        end
      elseif action == BACKFILL then
        -- In a restore, the receipt's `held` is the count to bring the state up to.
        local wanted = receipt_held > 0 and receipt_held - math.ceil(spent / unit) - held or amount
        permits = max(math.min(amount, wanted), 0)
      end

      -- 4. Add them.
      if permits ~= 0 then
        if is_bucket then
          used, ends = max(used + permits * unit, 0), (ends + (permits > 0 and 1 or -1)) % TURNS
        elseif set then
          used, ends = change_log(set, used, ends, permits, returns, ticket, shape == SLOTS)
        elseif shape == SLICES then
          used, ends, tail = change_slice(born, used, ends, tail, width, permits, returns)
        else
          used, ends = max(used + permits, 0), used > 0 and ends or returns
        end
      end

      -- 5. Write. Moving an expiry, or just spelling one, costs as much as the step. So a key may
      -- outlive its state by a tenth of that state's life, and any expiry in that range will do.
      if is_changed then
        local idle_at = used > 0 and ends or 0
        if is_bucket then
          idle_at = (held > 0 and held_until or now) + math.ceil((used + warmth(tail) + held * unit) / refill)
        end
        local life = (idle_at > banned_until and idle_at or banned_until) - now
        local earliest, latest = redis_now + life, redis_now + life * 1.1
        if life <= 0 then
          expires, expiries[index] = 0, DELETE
        -- A sorted set may be new, with no expiry to keep.
        elseif earliest <= expires and expires <= latest and not set then
          expiries[index] = expiries[index] or KEEP
        else
          if latest_expiry < earliest or latest < latest_expiry then
            latest_expiry = math.min(redis_now + life * 1.08, 2 ^ 53)
            latest_expiry_text = string.format('%d', latest_expiry / 1000 + 1)
          end
          expires, expiries[index] = latest_expiry, latest_expiry_text
        end
        stored[index] = encode(shape, born, now, expires, used, ends, tail, skew, held, held_until, banned_until)
        if set then
          sets[index] = set
        end
      end

      -- 6. Answer: a take with the state that it judged, anything else with the state that it left.
      if set and action >= SETTLE then
        local summary = digest(set, used, room, shape == SLOTS)
        seen = encode(shape, born, now, expires, used, ends, summary, skew, held, held_until, banned_until)
      elseif action >= SETTLE then
        seen = stored[index]
      end
      if action ~= CONFIRM then
        reply_count = reply_count + 1
        reply[reply_count] = seen or MISSING
      end
      if action ~= JUDGE and action ~= CONFIRM then
        taken = action == TAKE and not refused
        if not taken then
          reply_count = reply_count + 1
          reply[reply_count] = NOT_TAKEN
        elseif is_new and is_changed then
          first_state, first_expiry = stored[index], expiries[index]
        end
      end
      refused = refused and action == JUDGE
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
