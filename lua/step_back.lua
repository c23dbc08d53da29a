-- Redis's clock has stepped back. The state's own clock carries on from where it was, so that the
-- step earns nothing and costs nothing. A calendar keeps to the real date, but an ended ban stays ended.

-- Returns the time on the state's clock.
return function(state, terms, redis_now)
  if not terms.is_calendar then
    state.skew = state.at - redis_now
  elseif state.banned_until <= state.at then
    state.banned_until = math.min(state.banned_until, redis_now + state.skew)
  end
  return redis_now + state.skew
end
