listen: 0.0.0.0:8080
admin: {address: "0.0.0.0:4290", token: "${TIDEGATE_ADMIN_TOKEN}"}
redis: redis://redis:6379

upstreams:
  service: http://service:80

limits:
  per-key: {key: "header:x-api-key", rate: 100/min}
  per-ip: {key: ip, rate: 50/s, algorithm: token_bucket, burst: 200, all_routes: true}

routes:
  - {name: api, path: /, upstream: service, limits: [per-key]}
