-- What every shape that counts whole permits has in common. `used` is the count and `ends` is when
-- the last of it returns. The argument supplies expire, add, give_back and, if it differs, charge.
return function(shape)
  function shape.tidy(s)
    if s.held > s.used then
      s.held = s.used
    end
    if s.used == 0 then
      s.born, s.ends = s.now, 0
    end
  end

  function shape.advance(s, terms)
    if s.held_until <= s.now then
      s.held = 0
    end
    shape.expire(s, terms)
    shape.tidy(s)
  end

  -- Whether it fits, and whether it would if the held permits came back.
  function shape.fit(s, _, room)
    return s.used <= room, s.used - s.held <= room
  end

  shape.charge = shape.charge or function(s, terms, cost, ticket)
    shape.add(s, terms, cost, s.now + terms.window + terms.lead, ticket)
  end

  function shape.count(s)
    return s.used
  end

  function shape.idle_at(s)
    return s.ends
  end

  return shape
end
