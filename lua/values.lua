-- Reads or writes plain keys of one shard.
-- With no ARGV: returns each key's value, and then the time.
-- With ARGV = value, milliseconds, value, milliseconds...: sets each key, or deletes it if its value is empty.
if #ARGV == 0 then
  local values = redis.call('MGET', unpack(KEYS))
  values[#KEYS + 1] = string.format('%d', require('clock'))
  return values
end

for index, key in ipairs(KEYS) do
  local value, keep = ARGV[2 * index - 1], ARGV[2 * index]
  if value == '' then
    redis.call('DEL', key)
  else
    redis.call('SET', key, value, 'PX', keep)
  end
end
return #KEYS
