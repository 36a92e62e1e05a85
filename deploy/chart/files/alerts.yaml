# Prometheus rules. For the Prometheus Operator, this is the `spec` of a PrometheusRule.
groups:
  - name: certshift
    rules:
      # certshift judges an expiry by the certificate's own lifetime, so one rule fits an hour and ten years.
      - alert: CertificateExpiring
        expr: certshift_problems{code=~"expiring|not-renewed|external-ca"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} will expire, and is not being renewed ({{ $labels.code }})"
      - alert: CertificateExpired
        expr: certshift_problems{code="expired"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} has expired"
      - alert: ControlPlaneExpiresSoon
        expr: certshift_node_earliest_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "A certificate or CA of the node {{ $labels.instance }} expires within 14 days"
      - alert: ControlPlaneRenewalsHalted
        expr: max(certshift_node_halted) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A renewal has failed, and no node renews until: certshift node resume"
      # An agent that is cut off goes on showing an old phase, so these two read the one with the latest state.
      - alert: ClusterRotationHeld
        expr: >-
          max by (phase) (certshift_cluster_phase{phase!~"Waiting|Steady"} == 1
          and ignoring (phase) time() - topk(1, certshift_cluster_progress_timestamp_seconds) > 20 * 60)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The change of the cluster's CAs is held in {{ $labels.phase }}; certshift cluster status says by what"
      - alert: ClusterRotationNotFinished
        expr: >-
          max(certshift_cluster_phase{phase="Waiting"} == 1
          and ignoring (phase) time() - topk(1, certshift_cluster_progress_timestamp_seconds) > 7 * 86400)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A rotation has waited for 7 days, and the old credentials work until: certshift cluster finish"
      - alert: ClusterRestartDue
        expr: certshift_cluster_restart_deadline_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.component }} on {{ $labels.instance }} holds a CA certificate that expires within 14 days, and needs: certshift cluster extend --allow-api-restart"
      - alert: ProcessStale
        expr: certshift_problems{code="stale"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} uses something older than what is stored"
      # A routine rotation's retired CA has lost its key, so only a compromised one is urgent.
      - alert: CompromisedCaStillTrusted
        expr: certshift_problems{code="still-trusts", severity="error"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} still accepts a compromised CA, and needs a restart"
      - alert: ReloadFailing
        expr: certshift_reload_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $labels.path }}, and keeps its last good content"
      - alert: RotationStuck
        expr: certshift_rotation_held > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A CA rotation has been held for an hour; certshift status says by whom"
      - alert: ServiceCertificateNotReady
        expr: certshift_service_certificate_condition{condition="Ready"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The ServiceCertificate {{ $labels.name }} is not ready, so it may not be renewed"
      - alert: ClusterAuthorityNotReady
        expr: certshift_cluster_authority_condition{condition="Ready"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The ClusterAuthority {{ $labels.cluster_authority }} is not ready, so its certificates may not be renewed"
      - alert: RotationLeavesConsumersBehind
        expr: certshift_problems{code="short-cut", source=~"clusterauthority/.*"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} has reached its maxHold, and goes on without the consumers that lag"
      - alert: ChangeNotDelivered
        # The codes of the second line have other causes too, so they count only for a consumer.
        expr: >-
          certshift_problems{code=~"rollout-stuck|cannot-nudge|missing-reference|never-updates"} > 0
          or certshift_problems{code=~"cannot-write|forbidden|field-conflict|invalid-config|unreadable",
          source=~"(deployment|statefulset|daemonset|rollout|scaledobject|scaledjob)/.*"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} has not been given a change ({{ $labels.code }})"
      - alert: OperatorHasNoLeader
        expr: max by (job) (certshift_leader) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No replica of the operator leads, so nothing is renewed"
