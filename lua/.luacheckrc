std = "lua51"
read_globals = { "redis", "struct", "KEYS", "ARGV" }
