apiVersion: 1
providers:
  - name: Tidegate
    options: {path: /etc/grafana/dashboards}
