apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servicecertificates.certshift.dev
spec:
  group: certshift.dev
  names:
    kind: ServiceCertificate
    plural: servicecertificates
    shortNames:
    - svccert
    singular: servicecertificate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Verified")].status
      name: Verified
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.secretName
      name: Secret
      type: string
    - jsonPath: .status.leaf.not_after
      name: Expires
      type: string
    - jsonPath: .status.reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A certificate for Services, whose CA certshift rotates in verified phases.
        properties:
          spec:
            description: The desired certificate.
            properties:
              adopt:
                description: Take over a Secret and caBundles that another tool wrote. The default is false.
                nullable: true
                type: boolean
              authority:
                description: Settings for the private CA that certshift creates for this certificate.
                nullable: true
                properties:
                  lifetime:
                    description: |-
                      Lifetime of each CA, which is rotated after two thirds of it. It must be at least nine times
                      the soak. The default is 5y.
                    nullable: true
                    pattern: ^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$
                    type: string
                  soak:
                    description: >-
                      How long every bundle and Pod must stay current before a phase ends. The
                      default is 10m.
                    nullable: true
                    pattern: ^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$
                    type: string
                  unverified:
                    description: |-
                      What to do about a Pod that cannot be verified. With hold, the default, the rotation waits
                      for it. With soak, it is assumed to be current after the soak.
                    enum:
                    - hold
                    - soak
                    - null
                    nullable: true
                    type: string
                type: object
              authorityRef:
                description: Use a ClusterAuthority, which other namespaces share, in place of a private CA.
                nullable: true
                properties:
                  name:
                    description: The name of the ClusterAuthority.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              external:
                description: >-
                  Another issuer writes the Secret. certshift injects its CAs, refreshes the Pods
                  and verifies them.
                nullable: true
                properties:
                  soak:
                    description: >-
                      How long every bundle and Pod must stay current before a phase ends. The
                      default is 10m.
                    nullable: true
                    pattern: ^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$
                    type: string
                  unverified:
                    description: |-
                      What to do about a Pod that cannot be verified. With hold, the default, the rotation waits
                      for it. With soak, it is assumed to be current after the soak.
                    enum:
                    - hold
                    - soak
                    - null
                    nullable: true
                    type: string
                type: object
              lifetime:
                description: |-
                  Lifetime of each leaf certificate, capped at the expiry of its CA. A leaf is renewed after
                  two thirds of its lifetime. The default is 90d.
                nullable: true
                pattern: ^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$
                type: string
              secretName:
                description: >-
                  The Secret in this namespace that gets tls.crt, tls.key and ca.crt. It cannot
                  change.
                maxLength: 180
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              services:
                description: |-
                  The Services that the certificate is for. They need not exist yet. Each webhook, APIService
                  and CRD that calls one of them gets the CA in its caBundle.
                items:
                  properties:
                    name:
                      description: The name of a Service in this namespace.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    ports:
                      description: >-
                        Ports of the Service to verify, besides those that webhooks and APIServices
                        call.
                      items:
                        format: uint16
                        maximum: 65535.0
                        minimum: 1.0
                        type: integer
                      maxItems: 16
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
              usages:
                description: >-
                  What the certificate may be used for. The default is server, or client if there
                  is no Service.
                items:
                  enum:
                  - server
                  - client
                  type: string
                maxItems: 2
                minItems: 1
                nullable: true
                type: array
            required:
            - secretName
            type: object
            x-kubernetes-validations:
            - message: set authority or external, not both
              rule: "!(has(self.authority) && has(self.external))"
            - message: set authorityRef in place of authority or external
              rule: "!(has(self.authorityRef) && (has(self.authority) || has(self.external)))"
            - message: list at least 1 Service in services; only a client with authorityRef needs none
              rule: has(self.authorityRef) || (has(self.services) && size(self.services) > 0)
            - message: "secretName cannot change: make another ServiceCertificate"
              rule: self.secretName == oldSelf.secretName
          status:
            default:
              observedGeneration: 0
            description: What the operator last observed.
            nullable: true
            properties:
              authorities:
                description: The CAs, oldest first.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              authority:
                description: The ClusterAuthority that signs the certificate, if any.
                nullable: true
                type: string
              bundles:
                description: The webhooks and APIServices that call the Services.
                items:
                  properties:
                    injected:
                      type: boolean
                    name:
                      type: string
                  required:
                  - injected
                  - name
                  type: object
                nullable: true
                type: array
              conditions:
                description: |-
                  Ready: the Secret has a usable leaf and the bundles are injected. Verified: every Pod is current.
                  Reconciling or Stalled is present while Ready is not true.
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              consumers:
                description: The verdict on each Pod, worst first.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              heldBy:
                description: The bundles and Pods that the rotation is waiting for.
                items:
                  type: string
                nullable: true
                type: array
              leaf:
                description: The certificate in the Secret.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes. It is 0 until an
                  operator has seen it.
                format: int64
                nullable: true
                type: integer
              phase:
                description: Steady, Trusting, Switching or Retiring.
                nullable: true
                type: string
              problems:
                description: The errors and warnings, each with its fix.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              reason:
                description: What the operator is waiting for.
                nullable: true
                type: string
              services:
                description: The Services of the spec that no other ServiceCertificate has claimed.
                items:
                  type: string
                nullable: true
                type: array
              since:
                description: When the phase began.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Definition
        type: object
    served: true
    storage: true
    subresources:
      status: {}
