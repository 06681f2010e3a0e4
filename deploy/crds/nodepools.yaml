# Generated from the manifest models. To update: python -m scripts.make_crds deploy/crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.karpenter.sh
spec:
  group: karpenter.sh
  scope: Cluster
  names:
    kind: NodePool
    listKind: NodePoolList
    plural: nodepools
    singular: nodepool
    categories:
    - karpenter
  conversion:
    strategy: None
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
    additionalPrinterColumns:
    - name: NodeClass
      type: string
      jsonPath: .spec.template.spec.nodeClassRef.name
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Weight
      type: integer
      jsonPath: .spec.weight
      priority: 1
    - name: CPU
      type: string
      jsonPath: .status.resources.cpu
      priority: 1
    - name: Memory
      type: string
      jsonPath: .status.resources.memory
      priority: 1
    schema:
      openAPIV3Schema:
        description: A NodePool says which nodes may be launched for pending pods, and when they may be removed.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What is wanted.
            type: object
            required:
            - template
            properties:
              template:
                description: The nodes that this NodePool launches.
                type: object
                required:
                - spec
                properties:
                  metadata:
                    description: Labels and annotations for each node.
                    type: object
                    properties:
                      labels:
                        description: Labels for each node. Pods can select on them.
                        type: object
                        maxProperties: 100
                        additionalProperties:
                          type: string
                          pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                          maxLength: 63
                      annotations:
                        description: Annotations for each NodeClaim and node.
                        type: object
                        additionalProperties:
                          type: string
                  spec:
                    description: What nodes may be like.
                    type: object
                    required:
                    - nodeClassRef
                    - requirements
                    properties:
                      nodeClassRef:
                        description: The EC2NodeClass that nodes are made from.
                        type: object
                        required:
                        - name
                        properties:
                          name:
                            description: The name of the EC2NodeClass.
                            type: string
                            pattern: ^([\s\S]+)$
                          kind:
                            description: EC2NodeClass. Required in v1.
                            type: string
                          group:
                            description: 'karpenter.k8s.aws. Required in v1: a NodePool without it keeps the v1beta1 meaning.
                              v1 only.'
                            type: string
                            pattern: ^([^/]+)$
                          apiVersion:
                            description: karpenter.k8s.aws/v1beta1. v1beta1 only.
                            type: string
                        x-kubernetes-validations:
                        - rule: '!has(self.group) || !has(self.apiVersion)'
                          message: set group or apiVersion, not both
                      requirements:
                        description: Constraints on node labels, or [] for none. All must hold. Spot and arm64 are allowed
                          unless ruled out.
                        type: array
                        maxItems: 100
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              description: The node label to constrain.
                              type: string
                              pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 316
                            operator:
                              description: How the label relates to the values. Gte and Lte are v1 only.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              - Gte
                              - Lte
                            values:
                              description: One or more values for In. Exactly one whole number, in quotes, for Gt, Lt,
                                Gte and Lte.
                              type: array
                              items:
                                type: string
                                pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                                maxLength: 63
                            minValues:
                              description: The instance types offered to EC2 for one node must cover this many values
                                of the label.
                              type: integer
                              format: int32
                              minimum: 1
                              maximum: 50
                          x-kubernetes-validations:
                          - rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                            message: In needs at least one value
                          - rule: '!(self.operator in [''Gt'', ''Lt'', ''Gte'', ''Lte'']) || (has(self.values) && size(self.values)
                              == 1 && self.values[0].matches(''^[0-9]+$''))'
                            message: Gt, Lt, Gte and Lte need exactly one whole number, 0 or more
                          - rule: self.operator != 'In' || !has(self.minValues) || (has(self.values) && size(self.values)
                              >= self.minValues)
                            message: In needs at least minValues values
                          - rule: self.key != 'kubernetes.io/hostname' && (self.key in ['karpenter.k8s.aws/capacity-reservation-id',
                              'karpenter.k8s.aws/capacity-reservation-interruptible', 'karpenter.k8s.aws/capacity-reservation-type',
                              'karpenter.k8s.aws/instance-accelerator-count', 'karpenter.k8s.aws/instance-accelerator-manufacturer',
                              'karpenter.k8s.aws/instance-accelerator-name', 'karpenter.k8s.aws/instance-capability-flex',
                              'karpenter.k8s.aws/instance-category', 'karpenter.k8s.aws/instance-cpu', 'karpenter.k8s.aws/instance-cpu-manufacturer',
                              'karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz', 'karpenter.k8s.aws/instance-ebs-bandwidth',
                              'karpenter.k8s.aws/instance-encryption-in-transit-supported', 'karpenter.k8s.aws/instance-family',
                              'karpenter.k8s.aws/instance-generation', 'karpenter.k8s.aws/instance-gpu-count', 'karpenter.k8s.aws/instance-gpu-manufacturer',
                              'karpenter.k8s.aws/instance-gpu-memory', 'karpenter.k8s.aws/instance-gpu-name', 'karpenter.k8s.aws/instance-hypervisor',
                              'karpenter.k8s.aws/instance-local-nvme', 'karpenter.k8s.aws/instance-memory', 'karpenter.k8s.aws/instance-network-bandwidth',
                              'karpenter.k8s.aws/instance-size', 'karpenter.k8s.aws/instance-tenancy', 'karpenter.k8s.aws/placement-group-id',
                              'karpenter.k8s.aws/placement-group-partition', 'karpenter.sh/capacity-type'] || !self.key.matches('^[^/]*(karpenter[.]sh|karpenter[.]k8s[.]aws)/'))
                            message: this label is reserved
                      taints:
                        description: Taints for each node. Only pods that tolerate them are planned on it.
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - effect
                          properties:
                            key:
                              description: The taint's key.
                              type: string
                              pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 317
                            value:
                              description: The taint's value.
                              type: string
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 63
                            effect:
                              description: What happens to pods that do not tolerate it.
                              type: string
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                            timeAdded:
                              description: When the taint counts as having been added.
                              type: string
                              format: date-time
                      startupTaints:
                        description: Taints that each node starts with and something else removes. Planning ignores them.
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - effect
                          properties:
                            key:
                              description: The taint's key.
                              type: string
                              pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 317
                            value:
                              description: The taint's value.
                              type: string
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 63
                            effect:
                              description: What happens to pods that do not tolerate it.
                              type: string
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                            timeAdded:
                              description: When the taint counts as having been added.
                              type: string
                              format: date-time
                      expireAfter:
                        description: 'A node''s lifetime, or Never. When it is over the node is drained, whatever the
                          budgets. v1 only. Default: 720h.'
                        type: string
                        pattern: ^(([0-9]+[smh])+|Never)$
                        maxLength: 64
                      terminationGracePeriod:
                        description: 'The longest that a drain may take. After it, pods are deleted despite disruption
                          budgets and do-not-disrupt. v1 only. Default: no limit.'
                        type: string
                        pattern: ^(([0-9]+[smh])+)$
                        maxLength: 64
                      kubelet:
                        description: Kubelet settings. They replace those of the EC2NodeClass. v1beta1 only.
                        type: object
                        properties:
                          clusterDNS:
                            description: IP addresses of the DNS servers for pods.
                            type: array
                            items:
                              type: string
                          maxPods:
                            description: 'The most pods on one node. Default: what the instance''s network interfaces
                              allow.'
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 2147483647
                          podsPerCore:
                            description: Also caps pods at this many for each vCPU. 0 means no cap.
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 2147483647
                          kubeReserved:
                            description: 'cpu, memory, ephemeral-storage and pid held back for Kubernetes'' daemons. Default:
                              by instance size.'
                            type: object
                            maxProperties: 4
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['cpu', 'memory', 'ephemeral-storage', 'pid'])
                              message: the keys are cpu, memory, ephemeral-storage, pid
                          systemReserved:
                            description: cpu, memory, ephemeral-storage and pid held back for the operating system.
                            type: object
                            maxProperties: 4
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['cpu', 'memory', 'ephemeral-storage', 'pid'])
                              message: the keys are cpu, memory, ephemeral-storage, pid
                          evictionHard:
                            description: For each eviction signal, the quantity or percentage below which pods are evicted
                              at once.
                            type: object
                            maxProperties: 6
                            additionalProperties:
                              type: string
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                                'imagefs.available', 'imagefs.inodesFree', 'pid.available'])
                              message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                                imagefs.inodesFree, pid.available
                          evictionSoft:
                            description: For each eviction signal, the level below which pods are evicted after a grace
                              period.
                            type: object
                            maxProperties: 6
                            additionalProperties:
                              type: string
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                                'imagefs.available', 'imagefs.inodesFree', 'pid.available'])
                              message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                                imagefs.inodesFree, pid.available
                          evictionSoftGracePeriod:
                            description: For each signal in evictionSoft, how long the level must stay low.
                            type: object
                            maxProperties: 6
                            additionalProperties:
                              type: string
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                                'imagefs.available', 'imagefs.inodesFree', 'pid.available'])
                              message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                                imagefs.inodesFree, pid.available
                          evictionMaxPodGracePeriod:
                            description: The most seconds that a pod gets to stop in a soft eviction.
                            type: integer
                            format: int32
                            minimum: -2147483648
                            maximum: 2147483647
                          imageGCHighThresholdPercent:
                            description: Disk use at which the kubelet starts to delete unused images.
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 100
                          imageGCLowThresholdPercent:
                            description: Disk use at which it stops. Must be below the high threshold.
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 100
                          cpuCFSQuota:
                            description: Whether CPU limits are enforced.
                            type: boolean
                        x-kubernetes-validations:
                        - rule: '!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent
                            > self.imageGCLowThresholdPercent'
                          message: imageGCHighThresholdPercent must be above imageGCLowThresholdPercent
                        - rule: '!has(self.evictionSoft) || self.evictionSoft.all(key, has(self.evictionSoftGracePeriod)
                            && key in self.evictionSoftGracePeriod)'
                          message: each key of evictionSoft must also be in evictionSoftGracePeriod
                        - rule: '!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(key, has(self.evictionSoft)
                            && key in self.evictionSoft)'
                          message: each key of evictionSoftGracePeriod must also be in evictionSoft
                      resources:
                        description: Must be empty. v1beta1 only.
                        type: object
                        properties:
                          requests:
                            description: Must be empty.
                            type: object
                            maxProperties: 0
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
              disruption:
                description: When nodes may be removed or replaced.
                type: object
                properties:
                  consolidationPolicy:
                    description: 'Which nodes may be removed or replaced to save money. v1beta1 has WhenEmpty and WhenUnderutilized;
                      v1 calls the latter WhenEmptyOrUnderutilized, and adds Balanced. Default: WhenEmptyOrUnderutilized.'
                    type: string
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    - WhenUnderutilized
                  consolidateAfter:
                    description: 'How long a node must go without pods coming or leaving before it is consolidated, or
                      Never. v1beta1 requires it with WhenEmpty, and allows only Never with WhenUnderutilized. Default:
                      0s.'
                    type: string
                    pattern: ^(([0-9]+[smh])+|Never)$
                    maxLength: 64
                  expireAfter:
                    description: 'A node''s lifetime, or Never. When it is over the node is replaced, within the budgets.
                      v1beta1 only. Default: 720h.'
                    type: string
                    pattern: ^(([0-9]+[smh])+|Never)$
                    maxLength: 64
                  budgets:
                    description: 'Caps on voluntary disruption. The tightest active one wins; [] means no cap. Default:
                      10% of nodes.'
                    type: array
                    maxItems: 50
                    items:
                      type: object
                      properties:
                        nodes:
                          description: 'How many of the NodePool''s nodes may be disrupted at once: a count or a percentage,
                            in quotes. Default: 10%.'
                          type: string
                          pattern: ^([0-9]{1,9}|(100|[0-9]{1,2})%)$
                          default: 10%
                        reasons:
                          description: 'The kinds of disruption that the budget caps. v1 only. Default: all.'
                          type: array
                          maxItems: 50
                          items:
                            type: string
                            enum:
                            - Underutilized
                            - Empty
                            - Drifted
                        schedule:
                          description: 'When the budget starts to apply: five cron fields in UTC, or a shorthand such
                            as @daily. Default: always.'
                          type: string
                          pattern: ^(.+)$
                          maxLength: 1000
                        duration:
                          description: How long it applies after each start, in hours and minutes. Goes with schedule.
                          type: string
                          pattern: ^(([0-9]+h|[0-9]+m|[0-9]+h[0-9]+m)(0s)?)$
                          maxLength: 64
                      x-kubernetes-validations:
                      - rule: has(self.schedule) == has(self.duration)
                        message: schedule and duration go together
              limits:
                description: 'The most capacity that the NodePool''s nodes may add up to, for any resource or for `nodes`.
                  Default: no limit.'
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
              weight:
                description: 'NodePools with a higher weight are tried first. Default: last.'
                type: integer
                format: int32
                minimum: 1
                maximum: 100
              replicas:
                description: 'Makes the NodePool static: it keeps this many nodes, whatever pods there are. Needs the
                  gate StaticCapacity. It cannot be added or removed later, and rules out weight and every limit but nodes.
                  v1 only.'
                type: integer
                format: int32
                minimum: 0
                maximum: 100000
            x-kubernetes-validations:
            - rule: '!has(self.disruption) || !has(self.disruption.expireAfter) || !has(self.template.spec.expireAfter)'
              message: set disruption.expireAfter (v1beta1) or template.spec.expireAfter (v1), not both
            - rule: has(self.replicas) == has(oldSelf.replicas)
              message: replicas cannot be added or removed; make a new NodePool
            - rule: '!has(self.replicas) || !has(self.weight)'
              message: weight cannot go with replicas
            - rule: '!has(self.replicas) || !has(self.limits) || size(self.limits) == (''nodes'' in self.limits ? 1 :
                0)'
              message: with replicas, the only limit is nodes
          status:
            description: What Rabbet found.
            type: object
            properties:
              resources:
                description: The capacity of the NodePool's nodes in all, which limits are held against.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
              nodes:
                description: How many nodes the NodePool has.
                type: integer
                format: int64
                minimum: 0
                default: 0
              nodeClassObservedGeneration:
                description: The generation of the NodeClass when last looked at.
                type: integer
                format: int64
                minimum: 0
              conditions:
                description: Ready, and the conditions that it sums up.
                type: array
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The generation that it was worked out from.
                      type: integer
                      format: int64
                      minimum: 0
  - name: v1beta1
    served: true
    storage: false
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
    additionalPrinterColumns:
    - name: NodeClass
      type: string
      jsonPath: .spec.template.spec.nodeClassRef.name
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Weight
      type: integer
      jsonPath: .spec.weight
      priority: 1
    - name: CPU
      type: string
      jsonPath: .status.resources.cpu
      priority: 1
    - name: Memory
      type: string
      jsonPath: .status.resources.memory
      priority: 1
    schema:
      openAPIV3Schema:
        description: A NodePool says which nodes may be launched for pending pods, and when they may be removed.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What is wanted.
            type: object
            required:
            - template
            properties:
              template:
                description: The nodes that this NodePool launches.
                type: object
                required:
                - spec
                properties:
                  metadata:
                    description: Labels and annotations for each node.
                    type: object
                    properties:
                      labels:
                        description: Labels for each node. Pods can select on them.
                        type: object
                        maxProperties: 100
                        additionalProperties:
                          type: string
                          pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                          maxLength: 63
                      annotations:
                        description: Annotations for each NodeClaim and node.
                        type: object
                        additionalProperties:
                          type: string
                  spec:
                    description: What nodes may be like.
                    type: object
                    required:
                    - nodeClassRef
                    - requirements
                    properties:
                      nodeClassRef:
                        description: The EC2NodeClass that nodes are made from.
                        type: object
                        required:
                        - name
                        properties:
                          name:
                            description: The name of the EC2NodeClass.
                            type: string
                            pattern: ^([\s\S]+)$
                          kind:
                            description: EC2NodeClass. Required in v1.
                            type: string
                          group:
                            description: 'karpenter.k8s.aws. Required in v1: a NodePool without it keeps the v1beta1 meaning.
                              v1 only.'
                            type: string
                            pattern: ^([^/]+)$
                          apiVersion:
                            description: karpenter.k8s.aws/v1beta1. v1beta1 only.
                            type: string
                        x-kubernetes-validations:
                        - rule: '!has(self.group) || !has(self.apiVersion)'
                          message: set group or apiVersion, not both
                      requirements:
                        description: Constraints on node labels, or [] for none. All must hold. Spot and arm64 are allowed
                          unless ruled out.
                        type: array
                        maxItems: 100
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              description: The node label to constrain.
                              type: string
                              pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 316
                            operator:
                              description: How the label relates to the values. Gte and Lte are v1 only.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              - Gte
                              - Lte
                            values:
                              description: One or more values for In. Exactly one whole number, in quotes, for Gt, Lt,
                                Gte and Lte.
                              type: array
                              items:
                                type: string
                                pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                                maxLength: 63
                            minValues:
                              description: The instance types offered to EC2 for one node must cover this many values
                                of the label.
                              type: integer
                              format: int32
                              minimum: 1
                              maximum: 50
                          x-kubernetes-validations:
                          - rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                            message: In needs at least one value
                          - rule: '!(self.operator in [''Gt'', ''Lt'', ''Gte'', ''Lte'']) || (has(self.values) && size(self.values)
                              == 1 && self.values[0].matches(''^[0-9]+$''))'
                            message: Gt, Lt, Gte and Lte need exactly one whole number, 0 or more
                          - rule: self.operator != 'In' || !has(self.minValues) || (has(self.values) && size(self.values)
                              >= self.minValues)
                            message: In needs at least minValues values
                          - rule: self.key != 'kubernetes.io/hostname' && (self.key in ['karpenter.k8s.aws/capacity-reservation-id',
                              'karpenter.k8s.aws/capacity-reservation-interruptible', 'karpenter.k8s.aws/capacity-reservation-type',
                              'karpenter.k8s.aws/instance-accelerator-count', 'karpenter.k8s.aws/instance-accelerator-manufacturer',
                              'karpenter.k8s.aws/instance-accelerator-name', 'karpenter.k8s.aws/instance-capability-flex',
                              'karpenter.k8s.aws/instance-category', 'karpenter.k8s.aws/instance-cpu', 'karpenter.k8s.aws/instance-cpu-manufacturer',
                              'karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz', 'karpenter.k8s.aws/instance-ebs-bandwidth',
                              'karpenter.k8s.aws/instance-encryption-in-transit-supported', 'karpenter.k8s.aws/instance-family',
                              'karpenter.k8s.aws/instance-generation', 'karpenter.k8s.aws/instance-gpu-count', 'karpenter.k8s.aws/instance-gpu-manufacturer',
                              'karpenter.k8s.aws/instance-gpu-memory', 'karpenter.k8s.aws/instance-gpu-name', 'karpenter.k8s.aws/instance-hypervisor',
                              'karpenter.k8s.aws/instance-local-nvme', 'karpenter.k8s.aws/instance-memory', 'karpenter.k8s.aws/instance-network-bandwidth',
                              'karpenter.k8s.aws/instance-size', 'karpenter.k8s.aws/instance-tenancy', 'karpenter.k8s.aws/placement-group-id',
                              'karpenter.k8s.aws/placement-group-partition', 'karpenter.sh/capacity-type'] || !self.key.matches('^[^/]*(karpenter[.]sh|karpenter[.]k8s[.]aws)/'))
                            message: this label is reserved
                      taints:
                        description: Taints for each node. Only pods that tolerate them are planned on it.
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - effect
                          properties:
                            key:
                              description: The taint's key.
                              type: string
                              pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 317
                            value:
                              description: The taint's value.
                              type: string
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 63
                            effect:
                              description: What happens to pods that do not tolerate it.
                              type: string
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                            timeAdded:
                              description: When the taint counts as having been added.
                              type: string
                              format: date-time
                      startupTaints:
                        description: Taints that each node starts with and something else removes. Planning ignores them.
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - effect
                          properties:
                            key:
                              description: The taint's key.
                              type: string
                              pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 317
                            value:
                              description: The taint's value.
                              type: string
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                              maxLength: 63
                            effect:
                              description: What happens to pods that do not tolerate it.
                              type: string
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                            timeAdded:
                              description: When the taint counts as having been added.
                              type: string
                              format: date-time
                      expireAfter:
                        description: 'A node''s lifetime, or Never. When it is over the node is drained, whatever the
                          budgets. v1 only. Default: 720h.'
                        type: string
                        pattern: ^(([0-9]+[smh])+|Never)$
                        maxLength: 64
                      terminationGracePeriod:
                        description: 'The longest that a drain may take. After it, pods are deleted despite disruption
                          budgets and do-not-disrupt. v1 only. Default: no limit.'
                        type: string
                        pattern: ^(([0-9]+[smh])+)$
                        maxLength: 64
                      kubelet:
                        description: Kubelet settings. They replace those of the EC2NodeClass. v1beta1 only.
                        type: object
                        properties:
                          clusterDNS:
                            description: IP addresses of the DNS servers for pods.
                            type: array
                            items:
                              type: string
                          maxPods:
                            description: 'The most pods on one node. Default: what the instance''s network interfaces
                              allow.'
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 2147483647
                          podsPerCore:
                            description: Also caps pods at this many for each vCPU. 0 means no cap.
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 2147483647
                          kubeReserved:
                            description: 'cpu, memory, ephemeral-storage and pid held back for Kubernetes'' daemons. Default:
                              by instance size.'
                            type: object
                            maxProperties: 4
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['cpu', 'memory', 'ephemeral-storage', 'pid'])
                              message: the keys are cpu, memory, ephemeral-storage, pid
                          systemReserved:
                            description: cpu, memory, ephemeral-storage and pid held back for the operating system.
                            type: object
                            maxProperties: 4
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['cpu', 'memory', 'ephemeral-storage', 'pid'])
                              message: the keys are cpu, memory, ephemeral-storage, pid
                          evictionHard:
                            description: For each eviction signal, the quantity or percentage below which pods are evicted
                              at once.
                            type: object
                            maxProperties: 6
                            additionalProperties:
                              type: string
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                                'imagefs.available', 'imagefs.inodesFree', 'pid.available'])
                              message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                                imagefs.inodesFree, pid.available
                          evictionSoft:
                            description: For each eviction signal, the level below which pods are evicted after a grace
                              period.
                            type: object
                            maxProperties: 6
                            additionalProperties:
                              type: string
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                                'imagefs.available', 'imagefs.inodesFree', 'pid.available'])
                              message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                                imagefs.inodesFree, pid.available
                          evictionSoftGracePeriod:
                            description: For each signal in evictionSoft, how long the level must stay low.
                            type: object
                            maxProperties: 6
                            additionalProperties:
                              type: string
                            x-kubernetes-validations:
                            - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                                'imagefs.available', 'imagefs.inodesFree', 'pid.available'])
                              message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                                imagefs.inodesFree, pid.available
                          evictionMaxPodGracePeriod:
                            description: The most seconds that a pod gets to stop in a soft eviction.
                            type: integer
                            format: int32
                            minimum: -2147483648
                            maximum: 2147483647
                          imageGCHighThresholdPercent:
                            description: Disk use at which the kubelet starts to delete unused images.
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 100
                          imageGCLowThresholdPercent:
                            description: Disk use at which it stops. Must be below the high threshold.
                            type: integer
                            format: int32
                            minimum: 0
                            maximum: 100
                          cpuCFSQuota:
                            description: Whether CPU limits are enforced.
                            type: boolean
                        x-kubernetes-validations:
                        - rule: '!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent
                            > self.imageGCLowThresholdPercent'
                          message: imageGCHighThresholdPercent must be above imageGCLowThresholdPercent
                        - rule: '!has(self.evictionSoft) || self.evictionSoft.all(key, has(self.evictionSoftGracePeriod)
                            && key in self.evictionSoftGracePeriod)'
                          message: each key of evictionSoft must also be in evictionSoftGracePeriod
                        - rule: '!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(key, has(self.evictionSoft)
                            && key in self.evictionSoft)'
                          message: each key of evictionSoftGracePeriod must also be in evictionSoft
                      resources:
                        description: Must be empty. v1beta1 only.
                        type: object
                        properties:
                          requests:
                            description: Must be empty.
                            type: object
                            maxProperties: 0
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
              disruption:
                description: When nodes may be removed or replaced.
                type: object
                properties:
                  consolidationPolicy:
                    description: 'Which nodes may be removed or replaced to save money. v1beta1 has WhenEmpty and WhenUnderutilized;
                      v1 calls the latter WhenEmptyOrUnderutilized, and adds Balanced. Default: WhenEmptyOrUnderutilized.'
                    type: string
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    - WhenUnderutilized
                  consolidateAfter:
                    description: 'How long a node must go without pods coming or leaving before it is consolidated, or
                      Never. v1beta1 requires it with WhenEmpty, and allows only Never with WhenUnderutilized. Default:
                      0s.'
                    type: string
                    pattern: ^(([0-9]+[smh])+|Never)$
                    maxLength: 64
                  expireAfter:
                    description: 'A node''s lifetime, or Never. When it is over the node is replaced, within the budgets.
                      v1beta1 only. Default: 720h.'
                    type: string
                    pattern: ^(([0-9]+[smh])+|Never)$
                    maxLength: 64
                  budgets:
                    description: 'Caps on voluntary disruption. The tightest active one wins; [] means no cap. Default:
                      10% of nodes.'
                    type: array
                    maxItems: 50
                    items:
                      type: object
                      properties:
                        nodes:
                          description: 'How many of the NodePool''s nodes may be disrupted at once: a count or a percentage,
                            in quotes. Default: 10%.'
                          type: string
                          pattern: ^([0-9]{1,9}|(100|[0-9]{1,2})%)$
                          default: 10%
                        reasons:
                          description: 'The kinds of disruption that the budget caps. v1 only. Default: all.'
                          type: array
                          maxItems: 50
                          items:
                            type: string
                            enum:
                            - Underutilized
                            - Empty
                            - Drifted
                        schedule:
                          description: 'When the budget starts to apply: five cron fields in UTC, or a shorthand such
                            as @daily. Default: always.'
                          type: string
                          pattern: ^(.+)$
                          maxLength: 1000
                        duration:
                          description: How long it applies after each start, in hours and minutes. Goes with schedule.
                          type: string
                          pattern: ^(([0-9]+h|[0-9]+m|[0-9]+h[0-9]+m)(0s)?)$
                          maxLength: 64
                      x-kubernetes-validations:
                      - rule: has(self.schedule) == has(self.duration)
                        message: schedule and duration go together
              limits:
                description: 'The most capacity that the NodePool''s nodes may add up to, for any resource or for `nodes`.
                  Default: no limit.'
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
              weight:
                description: 'NodePools with a higher weight are tried first. Default: last.'
                type: integer
                format: int32
                minimum: 1
                maximum: 100
              replicas:
                description: 'Makes the NodePool static: it keeps this many nodes, whatever pods there are. Needs the
                  gate StaticCapacity. It cannot be added or removed later, and rules out weight and every limit but nodes.
                  v1 only.'
                type: integer
                format: int32
                minimum: 0
                maximum: 100000
            x-kubernetes-validations:
            - rule: '!has(self.disruption) || !has(self.disruption.expireAfter) || !has(self.template.spec.expireAfter)'
              message: set disruption.expireAfter (v1beta1) or template.spec.expireAfter (v1), not both
            - rule: has(self.replicas) == has(oldSelf.replicas)
              message: replicas cannot be added or removed; make a new NodePool
            - rule: '!has(self.replicas) || !has(self.weight)'
              message: weight cannot go with replicas
            - rule: '!has(self.replicas) || !has(self.limits) || size(self.limits) == (''nodes'' in self.limits ? 1 :
                0)'
              message: with replicas, the only limit is nodes
          status:
            description: What Rabbet found.
            type: object
            properties:
              resources:
                description: The capacity of the NodePool's nodes in all, which limits are held against.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
              nodes:
                description: How many nodes the NodePool has.
                type: integer
                format: int64
                minimum: 0
                default: 0
              nodeClassObservedGeneration:
                description: The generation of the NodeClass when last looked at.
                type: integer
                format: int64
                minimum: 0
              conditions:
                description: Ready, and the conditions that it sums up.
                type: array
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The generation that it was worked out from.
                      type: integer
                      format: int64
                      minimum: 0
