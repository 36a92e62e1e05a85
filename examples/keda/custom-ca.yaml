# Values for KEDA's Helm chart that make its scalers trust the CAs in the ConfigMap custom-ca.
volumes:
  keda:
    extraVolumes:
      - {name: custom-ca, configMap: {name: custom-ca}}
    extraVolumeMounts:
      - {name: custom-ca, mountPath: /custom/ca, readOnly: true}

# KEDA's operator reads this folder only once, although it reloads its own certificate.
podAnnotations:
  keda:
    certshift.dev/on-change-for: configmap/custom-ca=restart
