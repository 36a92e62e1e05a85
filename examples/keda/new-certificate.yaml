# Values for KEDA's Helm chart that add the certificate to a new install. Use them with values.yaml.
extraObjects:
  - apiVersion: certshift.dev/v1alpha1
    kind: ServiceCertificate
    metadata:
      name: keda
      namespace: "{{ .Release.Namespace }}"
    spec:
      secretName: "{{ .Values.certificates.secretName }}"
      services:
        # No webhook calls this port, so it must be named to be verified.
        - {name: "{{ .Values.operator.name }}", ports: [9666]}
        - {name: "{{ .Values.operator.name }}-metrics-apiserver"}
        - {name: "{{ .Values.webhooks.name }}"}
      # The metrics adapter calls KEDA's operator with the same certificate.
      usages: [server, client]
      authority: {soak: 10m}
