# `tidegate check` says what this file does, and `tidegate run` serves it.
listen: 127.0.0.1:8080
admin: 127.0.0.1:4290 # dashboard, /metrics, /healthz and /readyz

# With a Redis, all replicas share one count. With none, each counts in memory.
redis:
  url: ${REDIS_URL:-off} # such as redis://127.0.0.1:6379
  prefix: "tidegate:api:" # give each service on one Redis its own

# Behind a load balancer, name it here, or all clients will share its address.
# trusted_proxies: [10.0.0.0/8]

upstreams:
  api: ${UPSTREAM:-http://127.0.0.1:3000}

limits:
  # A request with no key is counted by its address.
  per-key:
    key: header:x-api-key
    rate: 100/min

  # On top of that, so that making up new keys gains little.
  per-ip:
    key: ip
    rate: 50/s
    algorithm: token_bucket
    burst: 200

routes:
  - name: api
    path: /
    upstream: api
    limits: [per-key, per-ip]
