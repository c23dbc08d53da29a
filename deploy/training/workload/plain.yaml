# The everyday case, with no feature that it does not need.
listen: 127.0.0.1:0
admin: off
workers: ${WORKERS}
redis: {url: "${REDIS}", prefix: "${PREFIX}", timeout: 5s}
upstreams: {app: "${UPSTREAM}"}

limits:
  busy: {key: "header:x-api-key", rate: 1000000/s}
  quiet: {key: "header:x-api-key", rate: 300/min}
  scarce: {key: "header:x-api-key", rate: 1/h}

routes:
  - {path: /, upstream: app, limits: busy}
  - {path: /quiet, upstream: app, limits: quiet}
  - {path: /scarce, upstream: app, limits: scarce}
