# Everything that should not be compiled as if it never ran.
listen:
  - 127.0.0.1:0
  - {address: 127.0.0.1:0, tls: {cert: app.crt, key: app.key}}
  - {address: 127.0.0.1:0, decide: envoy}
  - {address: 127.0.0.1:0, decide: forward_auth}
admin: off
workers: ${WORKERS}
redis: {url: "${REDIS}", prefix: "${PREFIX}", timeout: 5s}
upstreams: {app: "${UPSTREAM}"}
access_log: access.log
jwt: {secret: "${SECRET}"}

limits:
  sliding_window: &generous {key: "header:x-api-key", rate: 100000/min}
  sliding_log: {<<: *generous, algorithm: sliding_log, rate: 1000/min}
  fixed_window: {<<: *generous, algorithm: fixed_window}
  token_bucket: {<<: *generous, algorithm: token_bucket}
  leaky_bucket: {<<: *generous, algorithm: leaky_bucket, burst: 1000}
  calendar: {<<: *generous, rate: 1000000/month}
  concurrency: {key: "header:x-api-key", concurrency: 1000}
  count_status: {<<: *generous, count_status: [401, 5xx]}
  address: {rate: 1000000/s, unless: {"header:user-agent": {matches: "monitor|probe"}}}
  token:
    key: claim:sub
    rate: 1/min
    overrides: [{name: pro, when: {"claim:plan": pro}, rate: 100000/min}]
  envoy: {domain: generous, key: "entry:client", rate: 100000/min}
  envoy_scarce: {domain: scarce, key: "entry:client", rate: 1/h}

routes:
  - {path: /, upstream: app, limits: sliding_window}
  - {path: /sliding_log, upstream: app, limits: sliding_log}
  - {path: /fixed_window, upstream: app, limits: fixed_window}
  - {path: /token_bucket, upstream: app, limits: token_bucket}
  - {path: /leaky_bucket, upstream: app, limits: leaky_bucket}
  - {path: /calendar, upstream: app, limits: calendar}
  - {path: /concurrency, upstream: app, limits: concurrency}
  - {path: /count_status, upstream: app, limits: count_status}
  - {path: /several, host: app.test, upstream: app, limits: [sliding_window, token_bucket, address]}
  - {path: /token, upstream: app, limits: token}
  - path: /edited
    upstream: app
    strip_prefix: true
    request_headers: {set: {x-client: "{ip}", x-request-id: "{request_id}"}}
    response_headers: {remove: server}
  - {path_regex: '^/users/(\d+)/posts$', rewrite: /posts/$1, upstream: app}
  - {path_regex: '^/(en|de)/images/[\w-]+\.png$', upstream: app}
  - {path_regex: '^/(en|de)/pages/\d+$', upstream: app}
  - {path_regex: '^/v\d+/orders/[^/]+$', upstream: app}
  - {path_regex: '^/[a-z]{2}/search$', upstream: app}
  - {path_regex: '^/\w+/feed\.xml$', upstream: app}
