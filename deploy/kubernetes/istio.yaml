# Makes Istio's ingress gateway ask the pods of tidegate.yaml about every request. Apply it after that
# file, in the namespace `default`, and restart the pods, as their listener changes.
# While Tidegate is down, requests pass unlimited. With `failure_mode_deny: true` they get 500.
apiVersion: v1
kind: ConfigMap
metadata: {name: tidegate}
data:
  proxy.yaml: |
    listen: {address: "0.0.0.0:8080", decide: envoy}
    admin: {address: "0.0.0.0:4290", token: "${TIDEGATE_ADMIN_TOKEN}"}
    redis: ${REDIS_URL}
    workers: 2
    # The pods that may ask. Narrow this, or add a NetworkPolicy: whoever asks can spend any budget.
    trusted_proxies: [10.0.0.0/8]
    shutdown: {delay: 10s, timeout: 30s}

    limits:
      per-key: {domain: edge, key: "entry:api_key", rate: 100/min}
      per-ip: {domain: edge, key: "entry:remote_address", rate: 50/s, algorithm: token_bucket, burst: 200}
---
apiVersion: v1
kind: Service
metadata: {name: tidegate-decide}
spec:
  selector: {app: tidegate}
  ports:
    - {name: grpc, appProtocol: grpc, port: 8081, targetPort: http}
---
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: tidegate, namespace: istio-system}
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: edge
            timeout: 0.02s
            failure_mode_deny: false
            enable_x_ratelimit_headers: DRAFT_VERSION_03
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  cluster_name: outbound|8081||tidegate-decide.default.svc.cluster.local
                  # The cluster's name, which Envoy would send otherwise, is no valid host.
                  authority: tidegate-decide.default.svc.cluster.local
    - applyTo: VIRTUAL_HOST
      match: {context: GATEWAY}
      patch:
        operation: MERGE
        value:
          rate_limits:
            - actions:
                - remote_address: {}
            - actions:
                - request_headers: {header_name: x-api-key, descriptor_key: api_key}
