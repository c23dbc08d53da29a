-- A sliding log, or slots in flight: a sorted set with a member for each permit, scored by when it
-- returns. The member is the charge's ticket, so permits taken in the same instant stay apart.

local function returns_at(set, rank)
  rank = string.format('%d', rank)
  return tonumber(redis.call('ZRANGE', set, rank, rank, 'WITHSCORES')[2]) or 0
end

-- Drops the permits that have returned. Returns `used` and `ends`.
local function expire(set, ends, now)
  local count = redis.pcall('ZCARD', set)
  if type(count) == 'table' and count.err:find('WRONGTYPE', 1, true) then
    redis.call('DEL', set)
    count = 0
  elseif type(count) == 'table' then
    error(count)
  end
  if count == 0 then
    return 0, ends
  end
  count = count - redis.call('ZREMRANGEBYSCORE', set, '-inf', string.format('%d', now))
  return count, ends <= now and returns_at(set, -1) or ends
end

-- Adds a ticket's permits, or removes them if `by` is negative. Returns `used` and `ends`.
-- Adding a ticket again moves its end, which is how a slot is renewed.
local function change(set, used, ends, by, returns, ticket, is_slots)
  if by > 0 then
    local score = string.format('%d', returns)
    for permit = 1, by do
      used = used + redis.call('ZADD', set, score, struct.pack('<dI4', ticket, permit))
    end
    return used, math.max(ends, returns)
  end
  for permit = 1, -by do
    used = used - redis.call('ZREM', set, struct.pack('<dI4', ticket, permit))
  end
  -- A slot may come free at any moment, so nobody asks when the last would lapse.
  return used, used > 0 and not is_slots and returns_at(set, -1) or ends
end

-- A tail in place of the whole set: how many permits must return before only `room` are used, and
-- when they have. If there is room now, the oldest permit.
local function digest(set, used, room, is_slots)
  if used == 0 or is_slots then
    return ''
  end
  local needed = math.max(math.min(used - room, used), 1)
  return struct.pack('<dd', needed, returns_at(set, needed - 1))
end

return expire, change, digest
