# Two replicas that share their limits through Redis, watched by Prometheus and Grafana.
#
#   TIDEGATE_ADMIN_TOKEN=$(openssl rand -hex 16) docker compose up --build
name: tidegate

x-replica: &replica
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  environment:
    TIDEGATE_ADMIN_TOKEN: ${TIDEGATE_ADMIN_TOKEN:?set it to a secret for the dashboard}
  # The folder, not the file: an editor that saves by renaming would break a file mount.
  volumes: ["./tidegate:/etc/tidegate:ro"]
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 35s
  depends_on: [redis, service]

services:
  tidegate-1:
    <<: *replica
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:4290:4290"]

  tidegate-2:
    <<: *replica
    ports: ["127.0.0.1:8081:8080", "127.0.0.1:4291:4290"]

  # Stands in for your service.
  service:
    image: traefik/whoami:v1.11

  redis:
    image: redis:7.4-alpine
    command: [redis-server, --save, ""]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["../prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tidegate.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/tidegate.json:/etc/grafana/dashboards/tidegate.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
