{{- if .Values.operator.enabled }}
{{- $operator := .Values.operator }}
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
    matchLabels:
      {{- include "certshift.labels" . | nindent 6 }}
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        {{- include "certshift.labels" . | nindent 8 }}
        app.kubernetes.io/component: operator
      annotations: {{- toYaml $operator.podAnnotations | nindent 8 }}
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
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "certshift.labels" . | nindent 14 }}
              app.kubernetes.io/component: operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
