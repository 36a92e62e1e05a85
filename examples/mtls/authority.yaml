# One CA for every namespace with the label mtls=internal. docs/shared-ca.md walks through this folder.
apiVersion: certshift.dev/v1alpha1
kind: ClusterAuthority
metadata: {name: internal}
spec:
  namespaceSelector: {matchLabels: {mtls: internal}}
  # It is short so that the guide's rotation is quick. The default is 10m.
  soak: 10s
---
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {mtls: internal}}
---
apiVersion: v1
kind: Namespace
metadata: {name: web, labels: {mtls: internal}}
