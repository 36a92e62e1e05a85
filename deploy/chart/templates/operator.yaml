{{- if .Values.operator.enabled }}
{{- $operator := .Values.operator }}
{{- $selector := include "certshift.selector" (list . "operator") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "certshift.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "certshift.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
spec:
  replicas: {{ $operator.replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- include "certshift.podLabels" (list . "operator" $operator.podLabels) | nindent 8 }}
      annotations: {{- include "certshift.strings" (list $operator.podAnnotations) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "certshift.name" . }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $operator.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with $operator.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $operator.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $operator.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- $byNode := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
        {{- range $operator.topologySpreadConstraints | default (list $byNode) }}
        - {{ include "certshift.override" (list (dict "labelSelector" (dict "matchLabels" (fromYaml $selector))) .) | indent 10 | trim }}
        {{- end }}
      {{- $pod := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      securityContext: {{- include "certshift.override" (list $pod $operator.podSecurityContext) | nindent 8 }}
      containers:
        - name: operator
          {{- include "certshift.image" . | nindent 10 }}
          args:
            - operator
            - {{ printf "--admin=%s:8080" $operator.adminHost | quote }}
            - --log-format={{ $operator.logFormat }}
            {{- with $operator.namespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- if not $operator.certificates }}
            - --disable=certificates
            {{- end }}
            {{- if not (dig "clusterAuthorities" true $operator) }}
            - --disable=authorities
            {{- end }}
            {{- if $operator.evict }}
            - --evict
            {{- end }}
            {{- if not $operator.onChange }}
            - --disable=on-change
            {{- end }}
            {{- if $operator.clusterApi }}
            - --cluster-api
            {{- end }}
            {{- if $operator.reloaderAnnotations }}
            - --reloader-annotations
            {{- end }}
            {{- if $operator.dryRun }}
            - --dry-run
            {{- end }}
            {{- range $operator.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports: [{name: admin, containerPort: 8080}]
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{- toYaml $operator.resources | nindent 12 }}
          {{- $container := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
          securityContext: {{- include "certshift.override" (list $container $operator.securityContext) | nindent 12 }}
{{- if dig "podDisruptionBudget" "enabled" true $operator }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "certshift.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ dig "podDisruptionBudget" "maxUnavailable" 1 $operator }}
  # Otherwise an operator that is not ready would block the drain of its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- if dig "networkPolicy" "enabled" false $operator }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "certshift.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $selector | nindent 6 }}
  policyTypes: [Ingress{{ if $operator.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: admin}]
      {{- with $operator.networkPolicy.from }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- with $operator.networkPolicy.egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
