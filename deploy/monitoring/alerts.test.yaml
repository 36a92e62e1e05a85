# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: each alert fires for a fault that lasts
    interval: 1m
    input_series:
      - {series: 'certshift_problems{code="expiring", source="a"}', values: 1x70}
      - {series: 'certshift_problems{code="expired", source="b"}', values: 1x70}
      - {series: 'certshift_problems{code="stale", source="c"}', values: 1x70}
      - {series: 'certshift_problems{code="rollout-stuck", source="d"}', values: 1x70}
      - {series: 'certshift_problems{code="still-trusts", severity="error", source="e"}', values: 1x70}
      - {series: 'certshift_node_earliest_expiry_timestamp_seconds{instance="cp1"}', values: 1000000x70}
      - {series: 'certshift_node_halted{instance="cp1"}', values: 1x70}
      - {series: 'certshift_reload_failing{instance="web", path="tls.crt"}', values: 1x70}
      - {series: certshift_rotation_held, values: 2x70}
      - {series: 'certshift_service_certificate_condition{condition="Ready", name="hook"}', values: 0x70}
      - {series: 'certshift_leader{job="certshift"}', values: 0x70}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 65m
        exp_samples: [{value: 11}]
    alert_rule_test:
      - alertname: ReloadFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web, path: tls.crt}
            exp_annotations: {summary: "web refuses tls.crt, and keeps its last good content"}
      - {alertname: RotationStuck, eval_time: 59m, exp_alerts: []}

  - name: every change that cannot be delivered is covered, and no other failed write
    interval: 1m
    input_series:
      - {series: 'certshift_problems{code="never-updates", source="deployment/a/web"}', values: 1x20}
      - {series: 'certshift_problems{code="cannot-nudge", source="scaledobject/a/queue"}', values: 1x20}
      - {series: 'certshift_problems{code="cannot-write", source="statefulset/a/db"}', values: 1x20}
      - {series: 'certshift_problems{code="cannot-write", source="/etc/certs/tls.crt"}', values: 1x20}
    promql_expr_test:
      - expr: count by (source) (ALERTS{alertname="ChangeNotDelivered", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{source="deployment/a/web"}', value: 1}
          - {labels: '{source="scaledobject/a/queue"}', value: 1}
          - {labels: '{source="statefulset/a/db"}', value: 1}

  - name: none fires for what passes by itself, or is well
    interval: 1m
    input_series:
      - {series: 'certshift_problems{code="stale", source="c"}', values: 1x5 stale}
      - {series: 'certshift_problems{code="expiring", source="a"}', values: 1x20 stale}
      - {series: 'certshift_problems{code="still-trusts", severity="warning", source="d"}', values: 1x70}
      - {series: 'certshift_node_earliest_expiry_timestamp_seconds{instance="cp1"}', values: 9000000x70}
      - {series: 'certshift_node_halted{instance="cp1"}', values: 0x70}
      - {series: 'certshift_reload_failing{instance="web", path="tls.crt"}', values: 1x2 0x67}
      - {series: certshift_rotation_held, values: 2x30 0x39}
      - {series: 'certshift_service_certificate_condition{condition="Ready", name="hook"}', values: 1x70}
      - {series: 'certshift_service_certificate_condition{condition="Verified", name="hook"}', values: 0x70}
      - {series: 'certshift_leader{job="certshift", instance="one"}', values: 0x70}
      - {series: 'certshift_leader{job="certshift", instance="two"}', values: 1x70}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[70m])
        eval_time: 70m
        exp_samples: []
