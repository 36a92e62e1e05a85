apiVersion: v2
name: certshift
description: Rotates certificates, CAs and secrets without an outage, and proves on the wire that it did
type: application
version: 0.1.1
appVersion: 0.1.1
kubeVersion: ">=1.30.0-0"
