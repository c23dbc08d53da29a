groups:
  - name: tidegate
    rules:
      - alert: TidegateRefusingMuchTraffic
        # An upstream's own 429s have outcome="forwarded" and do not count.
        expr: |
          sum by (job, route) (rate(tidegate_requests_total{outcome="limited"}[5m]))
            / sum by (job, route) (rate(tidegate_requests_total[5m])) > 0.1
          and sum by (job, route) (rate(tidegate_requests_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests on route {{ $labels.route }} are refused"

      - alert: TidegateRedisDown
        expr: tidegate_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis, so on_store_failure applies"

      - alert: TidegateReloadFailed
        expr: tidegate_config_last_reload_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new config and still serves the old one"

      - alert: TidegateBreakerOpen
        # An upstream that passes each probe and then fails again closes its breaker for moments only.
        expr: avg_over_time(tidegate_upstream_breaker_open[2m]) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped calling upstream {{ $labels.upstream }}"
