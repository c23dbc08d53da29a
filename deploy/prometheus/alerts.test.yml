# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: our refusals alert, but not an upstream's 429s or a nearly idle route
    interval: 1m
    input_series:
      - {series: 'tidegate_requests_total{job="t", route="api", status="200", outcome="forwarded"}', values: 0+450x20}
      - {series: 'tidegate_requests_total{job="t", route="api", status="429", outcome="limited"}', values: 0+150x20}
      - {series: 'tidegate_requests_total{job="t", route="busy", status="429", outcome="forwarded"}', values: 0+600x20}
      - {series: 'tidegate_requests_total{job="t", route="idle", status="429", outcome="limited"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: TidegateRefusingMuchTraffic, exp_alerts: []}
      - eval_time: 15m
        alertname: TidegateRefusingMuchTraffic
        exp_alerts:
          - exp_labels: {severity: warning, job: t, route: api}
            exp_annotations: {summary: 25% of requests on route api are refused}

  - name: a lasting Redis outage alerts, a blip does not
    interval: 1m
    input_series:
      - {series: 'tidegate_store_up{instance="a"}', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: TidegateRedisDown, exp_alerts: []}
      - eval_time: 5m
        alertname: TidegateRedisDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a cannot use Redis, so on_store_failure applies"}

  - name: a failed reload alerts until a good one follows
    interval: 1m
    input_series:
      - {series: 'tidegate_config_last_reload_successful{instance="a"}', values: 1 0x60 1}
    alert_rule_test:
      - eval_time: 60m
        alertname: TidegateReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a refused its new config and still serves the old one}
      - {eval_time: 62m, alertname: TidegateReloadFailed, exp_alerts: []}

  - name: an open breaker alerts
    interval: 1m
    input_series:
      - {series: 'tidegate_upstream_breaker_open{instance="a", upstream="api"}', values: 0 1x5}
      - {series: 'tidegate_upstream_breaker_open{instance="a", upstream="well"}', values: 0x6}
    alert_rule_test:
      - eval_time: 5m
        alertname: TidegateBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, upstream: api}
            exp_annotations: {summary: a has stopped calling upstream api}
