# For `promtool test rules`. Each alert must stay quiet on a healthy series, and fire on a bad one.
rule_files:
  - ../../deploy/alerts.yml
evaluation_interval: 1m

tests:
  - name: an engine's restart is no alert, but an outage is
    interval: 1m
    input_series:
      - {series: 'cordon_engine_ready{engine="virus"}', values: "1 0 0 1x6 0x10"}
    alert_rule_test:
      - {eval_time: 2m, alertname: CordonEngineDown, exp_alerts: []}
      - eval_time: 16m
        alertname: CordonEngineDown
        exp_alerts:
          - exp_labels: {engine: virus, severity: critical}
            exp_annotations:
              summary: The virus engine cannot scan
              description: "`cordon health` gives the reason."

  - name: a healthy server, with its users' own mistakes, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="cordon"}', values: "1x70"}
      - {series: 'cordon_engine_ready{engine="nsfw"}', values: "1x70"}
      - {series: cordon_test_signatures, values: "0x70"}
      - {series: 'cordon_signature_age_seconds{engine="virus"}', values: "86400+60x70"}
      - {series: cordon_commit_failures_total, values: "0x70"}
      - {series: cordon_disk_free_bytes, values: "100000000000x70"}
      - {series: 'cordon_http_requests_total{route="/v1/scan",status="200"}', values: "0+100x70"}
      - {series: 'cordon_http_requests_total{route="/v1/scan",status="401"}', values: "0+100x70"}
      - {series: 'cordon_http_requests_total{route="/v1/scan",status="503"}', values: "0+1x70"}
      - {series: 'cordon_stage_seconds_bucket{stage="total",le="1.0"}', values: "0+100x70"}
      - {series: 'cordon_stage_seconds_bucket{stage="total",le="+Inf"}', values: "0+100x70"}
      - {series: 'cordon_gaps_total{engine="virus",reason="encrypted"}', values: "0+10x70"}
      - {series: 'cordon_scan_failures_total{cause="upload_expired"}', values: "0+10x70"}
      - {series: 'cordon_actor_restarts_total{kind="scan",cause="operator"}', values: "0+1x70"}
      - {series: 'cordon_webhook_attempts_total{outcome="retrying"}', values: "0+10x70"}
      - {series: 'cordon_forwards_total{outcome="delivered"}', values: "0+10x70"}
      - {series: 'cordon_feed_success_time_seconds{feed="a"}', values: "0+60x70"}
      - {series: 'cordon_feed_failures_total{feed="a"}', values: "0+1x70"}
      - {series: cordon_rejected_signature_files, values: "0x70"}
      - {series: cordon_late_threats_total, values: "3x70"}
      - {series: cordon_certificate_expiry_time_seconds, values: "5000000x70"}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 70m, exp_samples: []}

  - name: a server with every fault raises every alert
    interval: 1m
    input_series:
      - {series: 'up{job="cordon"}', values: "0x70"}
      - {series: 'cordon_engine_ready{engine="nsfw"}', values: "0x70"}
      - {series: cordon_test_signatures, values: "1x70"}
      - {series: 'cordon_signature_age_seconds{engine="virus"}', values: "400000+60x70"}
      - {series: cordon_commit_failures_total, values: "0+1x70"}
      - {series: cordon_disk_free_bytes, values: "1000000x70"}
      - {series: 'cordon_http_requests_total{route="/v1/scan",status="200"}', values: "0+100x70"}
      - {series: 'cordon_http_requests_total{route="/v1/scan",status="503"}', values: "0+10x70"}
      - {series: 'cordon_stage_seconds_bucket{stage="total",le="60.0"}', values: "0+50x70"}
      - {series: 'cordon_stage_seconds_bucket{stage="total",le="300.0"}', values: "0+100x70"}
      - {series: 'cordon_stage_seconds_bucket{stage="total",le="+Inf"}', values: "0+100x70"}
      - {series: 'cordon_gaps_total{engine="virus",reason="timeout"}', values: "0+1x70"}
      - {series: 'cordon_scan_failures_total{cause="file_lost"}', values: "0+1x70"}
      - {series: 'cordon_actor_restarts_total{kind="scan",cause="panic"}', values: "0+1x70"}
      - {series: 'cordon_webhook_attempts_total{outcome="failed"}', values: "0+1x70"}
      - {series: 'cordon_forwards_total{outcome="failed"}', values: "0+1x70"}
      - {series: 'cordon_feed_success_time_seconds{feed="a"}', values: "-90000x70"}
      - {series: 'cordon_feed_failures_total{feed="a"}', values: "0+1x70"}
      - {series: cordon_rejected_signature_files, values: "1x70"}
      - {series: cordon_late_threats_total, values: "0+1x70"}
      - {series: cordon_certificate_expiry_time_seconds, values: "500000x70"}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 70m
        exp_samples: [{labels: "{}", value: 17}]
