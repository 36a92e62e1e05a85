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
      - {series: 'certshift_cluster_authority_condition{condition="Ready", cluster_authority="internal"}', values: 0x70}
      - {series: 'certshift_problems{code="short-cut", source="clusterauthority/internal"}', values: 1x70}
      - {series: 'certshift_leader{job="certshift"}', values: 0x70}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 65m
        exp_samples: [{value: 13}]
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

  - name: a held change of the cluster's CAs gives one alert for all agents, until it moves on
    interval: 1m
    input_series:
      - {series: 'certshift_cluster_phase{instance="cp1", phase="Switching"}', values: 1x60}
      - {series: 'certshift_cluster_phase{instance="cp1", phase="Trusting"}', values: 0x60}
      - {series: 'certshift_cluster_phase{instance="w1", phase="Switching"}', values: 1x60}
      - {series: 'certshift_cluster_progress_timestamp_seconds{instance="cp1"}', values: 0x39 2400x20}
      - {series: 'certshift_cluster_progress_timestamp_seconds{instance="w1"}', values: 0x39 2400x20}
    alert_rule_test:
      - {alertname: ClusterRotationHeld, eval_time: 29m, exp_alerts: []}
      - alertname: ClusterRotationHeld
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, phase: Switching}
            exp_annotations: {summary: "The change of the cluster's CAs is held in Switching; certshift cluster status says by what"}
      - {alertname: ClusterRotationHeld, eval_time: 41m, exp_alerts: []}

  - name: Waiting is no hold, and gives an alert after a week
    interval: 1m
    input_series:
      # It began an hour less than 7 days before the test.
      - {series: 'certshift_cluster_phase{instance="cp1", phase="Waiting"}', values: 1x80}
      - {series: 'certshift_cluster_progress_timestamp_seconds{instance="cp1"}', values: -601200x80}
    alert_rule_test:
      - {alertname: ClusterRotationNotFinished, eval_time: 59m, exp_alerts: []}
      - alertname: ClusterRotationNotFinished
        eval_time: 77m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A rotation has waited for 7 days, and the old credentials work until: certshift cluster finish"}
      - {alertname: ClusterRotationHeld, eval_time: 77m, exp_alerts: []}

  - name: a restart is due two weeks before the old certificate expires, and after it has
    interval: 1m
    input_series:
      - {series: 'certshift_cluster_restart_deadline_timestamp_seconds{instance="cp1", component="etcd"}', values: 1000000x20}
      - {series: 'certshift_cluster_restart_deadline_timestamp_seconds{instance="cp2", component="etcd"}', values: 0x20}
      - {series: 'certshift_cluster_restart_deadline_timestamp_seconds{instance="cp3", component="etcd"}', values: 9000000x20}
      - {series: 'certshift_cluster_restart_deadline_timestamp_seconds{instance="cp4", component="etcd"}', values: 1000000x5 stale}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ClusterRestartDue", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{instance="cp1"}', value: 1}
          - {labels: '{instance="cp2"}', value: 1}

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
      # The rotation ended long ago, and two workers were cut off before that.
      - {series: 'certshift_cluster_phase{instance="cp1", phase="Steady"}', values: 1x70}
      - {series: 'certshift_cluster_phase{instance="cp1", phase="Waiting"}', values: 0x70}
      - {series: 'certshift_cluster_progress_timestamp_seconds{instance="cp1"}', values: -1000000x70}
      - {series: 'certshift_cluster_phase{instance="w1", phase="Trusting"}', values: 1x70}
      - {series: 'certshift_cluster_progress_timestamp_seconds{instance="w1"}', values: -3000000x70}
      - {series: 'certshift_cluster_phase{instance="w2", phase="Waiting"}', values: 1x70}
      - {series: 'certshift_cluster_progress_timestamp_seconds{instance="w2"}', values: -2000000x70}
      - {series: 'certshift_service_certificate_condition{condition="Ready", name="hook"}', values: 1x70}
      - {series: 'certshift_service_certificate_condition{condition="Verified", name="hook"}', values: 0x70}
      - {series: 'certshift_leader{job="certshift", instance="one"}', values: 0x70}
      - {series: 'certshift_leader{job="certshift", instance="two"}', values: 1x70}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[70m])
        eval_time: 70m
        exp_samples: []
