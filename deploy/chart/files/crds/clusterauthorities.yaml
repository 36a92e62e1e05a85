apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterauthorities.certshift.dev
spec:
  group: certshift.dev
  names:
    kind: ClusterAuthority
    plural: clusterauthorities
    singular: clusterauthority
  scope: Cluster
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
    - jsonPath: .status.counts.namespaces
      name: Namespaces
      type: integer
    - jsonPath: .status.counts.certificates
      name: Certificates
      type: integer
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
        description: A CA that many namespaces share, and that certshift rotates in verified phases.
        properties:
          spec:
            description: The desired CA.
            properties:
              adopt:
                description: >-
                  Start from the CA that is already in the ClusterIssuer's Secret. The default is
                  false.
                nullable: true
                type: boolean
              certManager:
                description: >-
                  Give the CA to a CA ClusterIssuer of cert-manager, and have its Certificates
                  reissued.
                nullable: true
                properties:
                  clusterIssuer:
                    description: The name of the ClusterIssuer.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: The namespace of the issuer's Secret. The default is cert-manager.
                    maxLength: 63
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - clusterIssuer
                type: object
              configMapName:
                description: >-
                  The ConfigMap that gets ca.crt in each selected namespace. It cannot change.
                  The default is NAME-ca.
                maxLength: 180
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              lifetime:
                description: |-
                  Lifetime of each CA, which is rotated after two thirds of it. It must be at least nine times
                  the soak. The default is 5y.
                nullable: true
                pattern: ^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$
                type: string
              maxHold:
                description: |-
                  After this time, a phase continues without the Pods and bundles that are not current, and
                  their handshakes may fail. By default, a phase waits for them.
                nullable: true
                pattern: ^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$
                type: string
              namespaceSelector:
                description: >-
                  The namespaces that may use this CA and that get its bundle. An empty selector
                  selects all.
                properties:
                  matchExpressions:
                    description: Further requirements, as in any Kubernetes label selector.
                    items:
                      properties:
                        key:
                          description: The name of a label.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          pattern: ^(In|NotIn|Exists|DoesNotExist)$
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          nullable: true
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a namespace must have.
                    type: object
                type: object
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
            required:
            - namespaceSelector
            type: object
            x-kubernetes-validations:
            - message: configMapName cannot change, because Pods mount that ConfigMap
              rule: >-
                has(self.configMapName) == has(oldSelf.configMapName) &&
                (!has(self.configMapName) || self.configMapName == oldSelf.configMapName)
            - message: "the cluster itself uses a ConfigMap of that name: choose another configMapName"
              rule: "!has(self.configMapName) || !(self.configMapName in ['certshift-rotation', 'kube-root-ca.crt', 'extension-apiserver-authentication'])"
            - message: "adopt takes the CA from cert-manager's issuer: set certManager too"
              rule: has(self.certManager) || !has(self.adopt) || !self.adopt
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
              bundle:
                description: The CAs that every bundle should hold, as PEM.
                nullable: true
                type: string
              bundles:
                description: The ConfigMaps and caBundles, those that are not written first.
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
                  Ready: the CA can be used. Verified: every Pod is current. NamesIsolated: no namespace can get another's names.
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
                description: The verdict on each workload, worst first.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              counts:
                description: The totals. Each list in this status has at most 100 entries.
                nullable: true
                properties:
                  certificates:
                    description: The ServiceCertificates, and cert-manager's Certificates.
                    format: int64
                    type: integer
                  currentPods:
                    format: int64
                    type: integer
                  heldBy:
                    description: How many things hold the rotation up.
                    format: int64
                    type: integer
                  namespaces:
                    description: The selected namespaces.
                    format: int64
                    type: integer
                  stalePods:
                    format: int64
                    type: integer
                  unverifiedPods:
                    format: int64
                    type: integer
                required:
                - certificates
                - currentPods
                - heldBy
                - namespaces
                - stalePods
                - unverifiedPods
                type: object
              heldBy:
                description: >-
                  The first of the workloads, bundles and certificates that the rotation is
                  waiting for.
                items:
                  type: string
                nullable: true
                type: array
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
              since:
                description: When the phase began.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Definition
        type: object
        x-kubernetes-validations:
        - message: the name goes into a label, so it can have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
