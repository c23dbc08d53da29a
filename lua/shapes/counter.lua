-- A fixed window or a calendar period: one count that ends all at once.
local counter = {}

function counter.expire(s)
  if s.ends <= s.now then
    s.used = 0
  end
end

function counter.add(s, _, permits, ends)
  if s.used == 0 then
    s.ends = ends
  end
  s.used = s.used + permits
end

-- Lua has no time zones, so a calendar's terms bring the three period boundaries around now.
function counter.charge(s, terms, cost)
  local ends = s.now + terms.window
  if terms.bound3 > 0 then
    ends = terms.bound1 > s.now and terms.bound1 or terms.bound2 > s.now and terms.bound2 or terms.bound3
  end
  counter.add(s, terms, cost, ends)
end

function counter.give_back(s, _, permits)
  s.used = math.max(s.used - permits, 0)
end

return counter
