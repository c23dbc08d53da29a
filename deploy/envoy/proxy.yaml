# The limits that envoy.yaml asks about.
listen: {address: "127.0.0.1:8081", decide: envoy}
limits:
  per-ip: {domain: edge, key: "entry:remote_address", rate: 50/s, algorithm: token_bucket, burst: 200}
  per-key: {domain: edge, key: "entry:api_key", rate: 100/min}
