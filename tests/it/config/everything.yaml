listen: [127.0.0.1:8080, {address: "[::]:8081", proxy_protocol: true}]
admin: {address: 0.0.0.0:4290, token: SECRET}
redis: {url: "redis://:SECRET@redis:6379", prefix: "shop:", timeout: 100ms}
trusted_proxies: [10.0.0.0/8]
client_ip_header: CF-Connecting-IP
client_ip_skip: 1
ipv6_prefix: 56
workers: 2
max_local_keys: 5000
rate_limit_headers: [x-ratelimit, ietf]
cors_origins: https://App.example.com/
max_connections: 1000
max_connections_per_ip: 10
idle_timeout: 10min
preserve_header_case: true
shutdown: {delay: 5s, timeout: 1min}
access_log: stdout

upstreams:
  cache: [http://cache-1, http://cache-2]
  api:
    servers: https://api.internal
    protocol: http2
    connect_timeout: 1s
    timeout: 10s
    health_check: {path: /up, interval: 2s}
    circuit_breaker: {slow_ratio: 0.8, slow_after: 2s, fallback: {upstream: cache}}

limits:
  keys:
    key: [bearer, route]
    rate: 100/min
    on_missing_key: reject
    on_store_failure: local
    overrides: [{name: pro, keys: [SECRET], rate: 1000/min}]
    exempt: {ips: 10.1.0.0/16}
  logins: {rate: 5/h, algorithm: sliding_log, count_status: [401, 5xx], ban: 1d, on_store_failure: deny}
  trial: {key: "query:user", rate: 1000/month, timezone: Europe/Berlin, shadow: true, reveal_keys: true}
  smooth: {key: global, rate: 50/s, algorithm: leaky_bucket, warmup: 30s, on_limit: {upstream: cache}}
  slots: {concurrency: 4, max_wait: 1s, scope: local, all_routes: true}

routes:
  - {name: login, path: /login, exact: true, methods: POST, upstream: api, limits: logins}
  - {path_regex: '\.php$', respond: {status: 404, headers: {x-why: SECRET}, body: gone}}
  - host: "*.example.com"
    path: /v1
    upstream: api
    limits: [keys, trial, smooth]
    cost: {keys: 5}
    strip_prefix: true
    max_body: 1MiB
    request_headers: {set: {authorization: SECRET}}
    response_headers: {remove: server}
