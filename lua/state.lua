-- A state as Redis stores it: a head, its shape's tail and, only if one of them is set, the fields
-- that few states need. docs/redis.md says what each field means.

local function encode(shape, born, at, expires, used, ends, tail, skew, held, held_until, banned_until)
  local STATE, RARE, HAS_RARE = '<BdddddHc0', '<dddd', 128
  if skew + held + banned_until == 0 then
    return struct.pack(STATE, shape, born, at, expires, used, ends, #tail, tail)
  end
  return struct.pack(STATE, shape + HAS_RARE, born, at, expires, used, ends, #tail, tail)
    .. struct.pack(RARE, skew, held, held_until, banned_until)
end

-- Returns `packed` and its fields, or false and a new state's if it is not a state of this shape.
local function decode(packed, shape)
  local HEAD, HEAD_SIZE, RARE, RARE_SIZE, HAS_RARE = '<BdddddH', 43, '<dddd', 32, 128
  if packed and #packed >= HEAD_SIZE then
    local code, born, at, expires, used, ends, length = struct.unpack(HEAD, packed)
    local size = HEAD_SIZE + length
    local tail = length > 0 and packed:sub(HEAD_SIZE + 1, size) or ''
    if code == shape and #packed == size then
      return packed, born, at, expires, used, ends, tail, 0, 0, 0, 0
    elseif code == shape + HAS_RARE and #packed == size + RARE_SIZE then
      return packed, born, at, expires, used, ends, tail, struct.unpack(RARE, packed, size + 1)
    end
  end
  return false, 0, 0, 0, 0, 0, '', 0, 0, 0, 0
end

return encode, decode
