-- A sliding log, or slots in flight: a sorted set with a member for each permit, scored by when it
-- returns. The member is the charge's ticket, so permits taken in the same instant stay apart.
--
-- Counting the set costs more than the rest of a step. So `used` is trusted while it leaves room, until
-- the time in the tail. For a small set that is when its oldest permit returns.

local function returns_at(set, rank)
  rank = string.format('%d', rank)
  return tonumber(redis.call('ZRANGE', set, rank, rank, 'WITHSCORES')[2]) or 0
end

-- Runs a command that gives a number. A key of another type is replaced.
local function on_set(command, set, ...)
  local result = redis.pcall(command, set, ...)
  if type(result) ~= 'table' then
    return result
  elseif not result.err:find('WRONGTYPE', 1, true) then
    error(result)
  end
  redis.call('DEL', set)
  return redis.call(command, set, ...)
end

local function trusted_until(state)
  return #state.tail == 8 and struct.unpack('<d', state.tail) or 0
end

-- Drops the permits that have returned, if that can matter to a step that wants `permits` more.
local function expire(state, terms, now, permits)
  local LARGE, set, used = 200, state.set, state.used
  local is_known = now < state.ends and now < trusted_until(state) or terms.is_slots and state.at == 0
  if not is_known or used + permits > terms.capacity then
    used = on_set('ZCARD', set)
    -- Nothing has returned yet, so the set has lost permits. A new generation lets a replica put them back.
    if is_known and used < state.used and state.used <= LARGE and not terms.is_slots then
      state.born = now
    end
    used = used > 0 and used - redis.call('ZREMRANGEBYSCORE', set, '-inf', string.format('%d', now)) or 0
    state.used, state.tail = used, ''
    if used > 0 then
      state.tail = struct.pack('<d', used <= LARGE and returns_at(set, 0) or now + terms.slice)
      state.ends = state.ends <= now and returns_at(set, -1) or state.ends
    end
  end
  -- A set may be new, or have been evicted. A large one is in steady use, and so is neither.
  state.may_lack_expiry = used <= LARGE
end

-- Adds a ticket's permits, or removes them if `by` is negative. Adding a ticket again moves its end,
-- which is how a slot is renewed.
local function change(state, terms, by, returns)
  local set, ticket, used = state.set, state.ticket, state.used
  if by > 0 then
    if used == 0 or returns < trusted_until(state) then
      state.tail = struct.pack('<d', returns)
    end
    -- A batch's takes all return at one time, which is spelled once.
    if terms.returns ~= returns then
      terms.returns, terms.score = returns, string.format('%d', returns)
    end
    for permit = 1, by do
      used = used + on_set('ZADD', set, terms.score, struct.pack('<dI4', ticket, permit))
    end
    state.used, state.ends = used, math.max(state.ends, returns)
    return
  end
  for permit = 1, -by do
    used = used - on_set('ZREM', set, struct.pack('<dI4', ticket, permit))
  end
  state.used = math.max(used, 0)
  -- A slot may come free at any moment, so nobody asks when the last would lapse.
  if not terms.is_slots then
    state.tail, state.ends = '', used > 0 and returns_at(set, -1) or state.ends
  end
end

-- A tail in place of the whole set: how many permits must return before `permits` more fit, and when
-- they have. If there is room now, the oldest permit.
local function digest(state, terms, permits)
  local used, needed, oldest = state.used, state.used + permits - terms.capacity, trusted_until(state)
  if used == 0 or terms.is_slots then
    return ''
  elseif needed <= 0 and oldest > 0 then
    return struct.pack('<dd', 1, math.min(oldest, state.ends))
  end
  needed = math.max(math.min(needed, used), 1)
  return struct.pack('<dd', needed, returns_at(state.set, needed - 1))
end

return expire, change, digest
