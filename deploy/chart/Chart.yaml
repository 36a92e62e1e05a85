apiVersion: v2
name: certshift
description: Rotates certificates, CAs and secrets, and verifies by TLS handshakes that the new ones are in use
type: application
version: 0.1.1
appVersion: 0.1.1
kubeVersion: ">=1.30.0-0"
