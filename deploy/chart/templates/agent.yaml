{{- define "certshift.rules.agent" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}

{{- define "certshift.rules.agent-turn" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [certshift-node-renewal], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [get]}
{{- end }}

{{- define "certshift.rules.agent-events" }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- if .Values.agent.enabled }}
{{- if and .Values.operator.enabled (not .Values.policies.confineOperator) }}
{{- fail "agent.enabled needs policies.confineOperator, or the operator could take over the agent's DaemonSet" }}
{{- end }}
{{- $account := dict "name" (printf "%s-agent" (include "certshift.name" .)) "namespace" .Values.agent.namespace }}
{{- $paths := dict "kubernetes" "/etc/kubernetes" "kubelet" "/var/lib/kubelet" "logs" "/var/log/pods" "backups" "/var/lib/certshift" }}
{{- range $index, $path := .Values.agent.extraHostPaths }}
{{- $_ := set $paths (printf "extra-%d" $index) $path }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ $account.namespace }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
{{- range $name, $namespace := dict "agent" "" "agent-turn" "kube-system" "agent-events" "default" }}
{{- $rules := include (printf "certshift.rules.%s" $name) $ }}
{{- include "certshift.grant" (dict "root" $ "name" $name "namespace" $namespace "account" $account "rules" $rules) }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $account.name }}
  namespace: {{ $account.namespace }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "certshift.labels" . | nindent 6 }}
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        {{- include "certshift.labels" . | nindent 8 }}
        app.kubernetes.io/component: agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.agent.adminPort | quote }}
    spec:
      serviceAccountName: {{ $account.name }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      # It signals the scheduler and the controller-manager, and verifies them on loopback.
      hostPID: true
      hostNetwork: true
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          {{- include "certshift.image" . | nindent 10 }}
          args:
            - node
            - agent
            - --root=/host
            - --live
            - --node-name=$(NODE_NAME)
            - --admin={{ .Values.agent.adminHost }}:{{ .Values.agent.adminPort }}
            {{- range .Values.agent.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          ports: [{name: admin, containerPort: {{ .Values.agent.adminPort }}}]
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The files and the processes may belong to other users, as they do under kubespray.
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL]}
            {{- if .Values.agent.unconfined }}
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            {{- end }}
          volumeMounts:
            {{- range $name, $path := $paths }}
            - name: {{ $name }}
              mountPath: {{ printf "/host%s" $path | quote }}
              readOnly: {{ eq $name "logs" }}
              {{- if eq $name "kubelet" }}
              # A private copy of other Pods' mounts would keep their volumes from being detached.
              mountPropagation: HostToContainer
              {{- end }}
            {{- end }}
            {{- if not (has "/etc/ssl" (values $paths)) }}
            # kubespray keeps etcd's certificates here.
            - {name: ssl, mountPath: /host/etc/ssl, readOnly: true}
            {{- end }}
      volumes:
        {{- range $name, $path := $paths }}
        - {name: {{ $name }}, hostPath: {path: {{ $path | quote }}{{ if eq $name "backups" }}, type: DirectoryOrCreate{{ else if not (hasPrefix "extra-" $name) }}, type: Directory{{ end }}}}
        {{- end }}
        - {name: ssl, hostPath: {path: /etc/ssl, type: DirectoryOrCreate}}
{{- end }}
