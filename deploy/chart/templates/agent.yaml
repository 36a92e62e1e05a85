{{- define "certshift.rules.agent" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}

{{- define "certshift.rules.agent-turn" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [certshift-node-renewal, certshift-rotation-coordinator], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [configmaps, events], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [certshift-rotation, extension-apiserver-authentication, kubeadm-config], verbs: [get, patch]}
{{- end }}

{{- define "certshift.rules.agent-cluster-info" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get, patch]}
{{- end }}

{{- define "certshift.rules.agent-events" }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- if .Values.agent.enabled }}
{{- if and .Values.operator.enabled (not .Values.policies.confineOperator) }}
{{- fail "agent.enabled needs policies.confineOperator, or the operator could take over the agent's DaemonSet" }}
{{- end }}
{{- $account := dict "name" (printf "%s-agent" (include "certshift.name" .)) "namespace" .Values.agent.namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ $account.namespace }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
{{- range $name, $namespace := dict "agent" "" "agent-turn" "kube-system" "agent-events" "default" "agent-cluster-info" "kube-public" }}
{{- $rules := include (printf "certshift.rules.%s" $name) $ }}
{{- include "certshift.grant" (dict "root" $ "name" $name "namespace" $namespace "account" $account "rules" $rules) }}
{{- end }}
{{- range $component := ternary (list "agent" "agent-worker") (list "agent") (.Values.agent.workers | default false) }}
{{- $isWorker := eq $component "agent-worker" }}
{{- $paths := dict "kubernetes" "/etc/kubernetes" "kubelet" "/var/lib/kubelet" "logs" "/var/log/pods" "backups" "/var/lib/certshift" }}
{{- range $index, $path := ternary list $.Values.agent.extraHostPaths $isWorker }}
{{- $_ := set $paths (printf "extra-%d" $index) $path }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "certshift.name" $ }}-{{ $component }}
  namespace: {{ $account.namespace }}
  labels: {{- include "certshift.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "certshift.selector" (list $ $component) | nindent 6 }}
  template:
    metadata:
      labels: {{- include "certshift.podLabels" (list $ $component $.Values.agent.podLabels) | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" true "prometheus.io/port" $.Values.agent.adminPort }}
      annotations: {{- include "certshift.strings" (list $scrape $.Values.agent.podAnnotations) | nindent 8 }}
    spec:
      {{- if $isWorker }}
      # It acts as the node's kubelet, and needs no account of its own.
      automountServiceAccountToken: false
      {{- else }}
      serviceAccountName: {{ $account.name }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $isWorker }}
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]}]
      {{- else }}
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      {{- end }}
      tolerations: {{- dig "tolerations" (list (dict "operator" "Exists")) $.Values.agent | toYaml | nindent 8 }}
      {{- with $.Values.agent.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      # It signals the kubelet and the control plane, and verifies them on loopback.
      hostPID: true
      hostNetwork: true
      {{- $pod := dict "runAsUser" 0 "seccompProfile" (dict "type" "RuntimeDefault") }}
      securityContext: {{- include "certshift.override" (list $pod $.Values.agent.podSecurityContext) | nindent 8 }}
      containers:
        - name: agent
          {{- include "certshift.image" $ | nindent 10 }}
          args:
            - node
            - agent
            - --root=/host
            - --live
            - --node-name=$(NODE_NAME)
            - --admin={{ $.Values.agent.adminHost }}:{{ $.Values.agent.adminPort }}
            {{- range $.Values.agent.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          ports: [{name: admin, containerPort: {{ $.Values.agent.adminPort }}}]
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources: {{- toYaml $.Values.agent.resources | nindent 12 }}
          {{- /* The files and the processes may belong to other users, as they do under kubespray. */}}
          {{- $capabilities := dict "drop" (list "ALL") "add" (list "CHOWN" "DAC_OVERRIDE" "FOWNER" "KILL") }}
          {{- $container := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" $capabilities }}
          {{- if $.Values.agent.unconfined }}
          {{- $container = merge $container (dict "appArmorProfile" (dict "type" "Unconfined") "seLinuxOptions" (dict "type" "spc_t")) }}
          {{- end }}
          securityContext: {{- include "certshift.override" (list $container $.Values.agent.securityContext) | nindent 12 }}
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
            {{- if not (or $isWorker (has "/etc/ssl" (values $paths))) }}
            # kubespray keeps etcd's certificates here.
            - {name: ssl, mountPath: /host/etc/ssl, readOnly: true}
            {{- end }}
      volumes:
        {{- range $name, $path := $paths }}
        - {name: {{ $name }}, hostPath: {path: {{ $path | quote }}{{ if eq $name "backups" }}, type: DirectoryOrCreate{{ else if not (hasPrefix "extra-" $name) }}, type: Directory{{ end }}}}
        {{- end }}
        {{- if not $isWorker }}
        - {name: ssl, hostPath: {path: /etc/ssl, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
{{- end }}
