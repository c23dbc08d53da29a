std = "lua51"
read_globals = { "redis", "struct", "KEYS", "ARGV" }
-- The loader puts the clock and the shapes in front of the script that uses them.
files["limit.lua"] = { read_globals = { "now", "shape_of" } }
files["probe.lua"] = { read_globals = { "now" } }
files["board.lua"] = { read_globals = { "now" } }
