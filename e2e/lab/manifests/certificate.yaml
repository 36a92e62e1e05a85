apiVersion: certshift.dev/v1alpha1
kind: ServiceCertificate
metadata: {name: hook}
spec:
  secretName: hook-tls
  services: [{name: hook}]
  authority: {soak: 5s}
