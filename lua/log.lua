-- A sliding log, or slots in flight: a sorted set with a member for each permit, scored by when it
-- returns. The member is the charge's ticket, so permits taken in the same instant stay apart.

local function returns_at(set, rank)
  rank = string.format('%d', rank)
  return tonumber(redis.call('ZRANGE', set, rank, rank, 'WITHSCORES')[2]) or 0
end

-- Drops the permits that have returned.
local function expire(state, _, now)
  -- An earlier step of this batch may have done it.
  if state.at == now then
    return
  end
  local count = redis.pcall('ZCARD', state.set)
  if type(count) == 'table' and count.err:find('WRONGTYPE', 1, true) then
    redis.call('DEL', state.set)
    count = 0
  elseif type(count) == 'table' then
    error(count)
  end
  if count > 0 then
    count = count - redis.call('ZREMRANGEBYSCORE', state.set, '-inf', string.format('%d', now))
  end
  state.used = count
  if count > 0 and state.ends <= now then
    state.ends = returns_at(state.set, -1)
  end
end

-- Adds a ticket's permits, or removes them if `by` is negative. Adding a ticket again moves its end,
-- which is how a slot is renewed.
local function change(state, terms, by, returns)
  local set, ticket, used = state.set, state.ticket, state.used
  if by > 0 then
    local score = string.format('%d', returns)
    for permit = 1, by do
      used = used + redis.call('ZADD', set, score, struct.pack('<dI4', ticket, permit))
    end
    state.used, state.ends = used, math.max(state.ends, returns)
    return
  end
  for permit = 1, -by do
    used = used - redis.call('ZREM', set, struct.pack('<dI4', ticket, permit))
  end
  -- A slot may come free at any moment, so nobody asks when the last would lapse.
  state.used, state.ends = used, used > 0 and not terms.is_slots and returns_at(set, -1) or state.ends
end

-- A tail in place of the whole set: how many permits must return before `permits` more fit, and when
-- they have. If there is room now, the oldest permit.
local function digest(state, terms, permits)
  local used = state.used
  if used == 0 or terms.is_slots then
    return ''
  end
  local needed = math.max(math.min(used + permits - terms.capacity, used), 1)
  return struct.pack('<dd', needed, returns_at(state.set, needed - 1))
end

return expire, change, digest
