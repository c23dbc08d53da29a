-- A sliding log, or slots in flight: a sorted set with a member for each permit, scored by when it
-- returns. The member is the charge's ticket, so permits taken in the same instant stay apart.
local log = {}

-- A slot may come free at any moment, so nobody asks when it would lapse.
local SLOTS = 6

local function returns_at(s, rank)
  rank = string.format('%d', rank)
  return tonumber(redis.call('ZRANGE', s.set, rank, rank, 'WITHSCORES')[2]) or 0
end

function log.expire(s)
  -- An earlier step of this batch has done it.
  if s.at == s.now then
    return
  end
  local count = redis.pcall('ZCARD', s.set)
  if type(count) == 'table' and count.err:find('WRONGTYPE', 1, true) then
    redis.call('DEL', s.set)
    count = 0
  elseif type(count) == 'table' then
    error(count)
  end
  s.used = count
  if count > 0 then
    s.used = count - redis.call('ZREMRANGEBYSCORE', s.set, '-inf', string.format('%d', s.now))
    if s.ends <= s.now then
      s.ends = returns_at(s, -1)
    end
  end
end

-- Adding a ticket again moves its end, which is how a slot is renewed.
function log.add(s, _, permits, returns, ticket)
  local score = string.format('%d', returns)
  for permit = 1, permits do
    s.used = s.used + redis.call('ZADD', s.set, score, struct.pack('<dI4', ticket, permit))
  end
  s.ends = math.max(s.ends, returns)
end

function log.give_back(s, terms, permits, _, _, ticket)
  for permit = 1, permits do
    s.used = s.used - redis.call('ZREM', s.set, struct.pack('<dI4', ticket, permit))
  end
  if permits > 0 and s.used > 0 and terms.code ~= SLOTS then
    s.ends = returns_at(s, -1)
  end
end

-- In place of the whole set: how many permits must return before `cost` fits, and when they have.
-- If it fits now, the oldest permit.
function log.digest(s, terms, cost)
  if s.used == 0 or terms.code == SLOTS then
    return ''
  end
  local needed = math.max(math.min(s.used + cost - terms.capacity, s.used), 1)
  return struct.pack('<dd', needed, returns_at(s, needed - 1))
end

return log
