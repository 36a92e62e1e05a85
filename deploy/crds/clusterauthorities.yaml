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
        description: A CA that many namespaces share, and that rotates without an outage.
        properties:
          spec:
            description: What is wanted.
            properties:
              adopt:
                description: Start from the CA that is already in that issuer's Secret.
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
                description: The ConfigMap that gets ca.crt in each of them. The default is NAME-ca.
                maxLength: 180
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              lifetime:
                description: How long a CA lasts. The default is 5y.
                nullable: true
                pattern: ^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$
                type: string
              maxHold:
                description: >-
                  After this long, a phase goes on without the Pods and bundles that lag. By
                  default it waits.
                nullable: true
                pattern: ^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$
                type: string
              namespaceSelector:
                description: >-
                  The namespaces that may use this CA and that get its bundle. An empty selector
                  takes all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          pattern: ^(In|NotIn|Exists|DoesNotExist)$
                          type: string
                        values:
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
                    type: object
                type: object
              soak:
                description: How long all must be well before the next phase. The default is 10m.
                nullable: true
                pattern: ^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$
                type: string
              unverified:
                description: Whether a Pod that cannot be verified holds a rotation. The default is hold.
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
            description: What was last seen.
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
                description: "Ready: the CA can be used. Verified: every Pod is current. NamesIsolated: no namespace can get another's names."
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
                description: What is known of each workload, worst first.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              counts:
                description: The totals, which the lists may be too short to show.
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
                description: The first of the workloads, bundles and certificates that hold the rotation up.
                items:
                  type: string
                nullable: true
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              phase:
                description: Steady, Trusting, Switching or Retiring.
                nullable: true
                type: string
              problems:
                description: What is wrong, each with its fix.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              reason:
                description: What is being waited for.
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
