-- A fixed window or a calendar period: every permit returns at `ends`, which the first one sets.
-- A calendar's tail is the total of the last period that had any use, and when that period ended.

local function expire(state, terms, now)
  if state.ends <= now then
    if terms.is_calendar and state.used > 0 then
      state.tail = struct.pack('<dd', state.used, state.ends)
    end
    state.used = 0
  end
end

local function change(state, _, by, returns)
  if state.used == 0 then
    state.ends = returns
  end
  state.used = math.max(state.used + by, 0)
end

-- A period's total is kept through the next period, which is no longer than `terms.window`.
local function calendar_idle_at(state, terms)
  local _, ended = 0, state.ends
  if state.used == 0 and #state.tail == 16 then
    _, ended = struct.unpack('<dd', state.tail)
  end
  return ended > 0 and ended + terms.window or 0
end

-- Takes a refund that comes after its period's end off that period's total.
local function refund_ended(state, refund, returns)
  if #state.tail == 16 then
    local total, ended = struct.unpack('<dd', state.tail)
    state.tail = struct.pack('<dd', ended == returns and math.max(total - refund, 0) or total, ended)
  end
end

return expire, change, calendar_idle_at, refund_ended
