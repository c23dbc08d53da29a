-- A state as Redis stores it: a head, its algorithm's tail and, only if one of them is set, the fields
-- that few states need. docs/redis.md says what each field means.

local function encode(state, shape, tail)
  local STATE, RARE, HAS_RARE = '<BdddddHc0', '<dddd', 128
  local skew, held, banned_until = state.skew, state.held, state.banned_until
  local has_rare = skew + held + banned_until > 0
  local code = has_rare and shape + HAS_RARE or shape
  local packed = struct.pack(STATE, code, state.born, state.at, state.expires, state.used, state.ends, #tail, tail)
  return has_rare and packed .. struct.pack(RARE, skew, held, state.held_until, banned_until) or packed
end

-- Fills in `state` and returns `packed`. Anything but a state of this shape gives a new state and false.
local function decode(state, shape, packed)
  local HEAD, HEAD_SIZE, RARE, RARE_SIZE, HAS_RARE = '<BdddddH', 43, '<dddd', 32, 128
  state.skew, state.held, state.held_until, state.banned_until = 0, 0, 0, 0
  if packed and #packed >= HEAD_SIZE then
    local code, length
    code, state.born, state.at, state.expires, state.used, state.ends, length = struct.unpack(HEAD, packed)
    local size = HEAD_SIZE + length
    state.tail = length > 0 and packed:sub(HEAD_SIZE + 1, size) or ''
    if code == shape and #packed == size then
      return packed
    elseif code == shape + HAS_RARE and #packed == size + RARE_SIZE then
      state.skew, state.held, state.held_until, state.banned_until = struct.unpack(RARE, packed, size + 1)
      return packed
    end
  end
  state.born, state.at, state.expires, state.used, state.ends, state.tail = 0, 0, 0, 0, 0, ''
  return false
end

return encode, decode
