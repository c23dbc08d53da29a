# Dynamic configuration that asks Tidegate about every request, on a listener with `decide: forward_auth`.
# While Tidegate is down, requests get 500. Traefik shows a client the quota headers only on a refusal.
http:
  middlewares:
    tidegate:
      forwardAuth:
        address: http://127.0.0.1:8081
        # With true, a balancer that Traefik trusts would pass on a client's own X-Forwarded-Uri.
        trustForwardHeader: false
        maxResponseBodySize: 1048576
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [tidegate]
      service: app
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
