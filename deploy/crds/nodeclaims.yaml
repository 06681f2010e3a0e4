# Generated from the manifest models. To update: python -m scripts.make_crds deploy/crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclaims.karpenter.sh
spec:
  group: karpenter.sh
  scope: Cluster
  names:
    kind: NodeClaim
    listKind: NodeClaimList
    plural: nodeclaims
    singular: nodeclaim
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
    additionalPrinterColumns:
    - name: Type
      type: string
      jsonPath: .metadata.labels.node\.kubernetes\.io/instance-type
    - name: Capacity
      type: string
      jsonPath: .metadata.labels.karpenter\.sh/capacity-type
    - name: Zone
      type: string
      jsonPath: .metadata.labels.topology\.kubernetes\.io/zone
    - name: Node
      type: string
      jsonPath: .status.nodeName
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: ImageID
      type: string
      jsonPath: .status.imageID
      priority: 1
    - name: ID
      type: string
      jsonPath: .status.providerID
      priority: 1
    - name: NodePool
      type: string
      jsonPath: .metadata.labels.karpenter\.sh/nodepool
      priority: 1
    - name: NodeClass
      type: string
      jsonPath: .spec.nodeClassRef.name
      priority: 1
    - name: Drifted
      type: string
      jsonPath: .status.conditions[?(@.type=="Drifted")].status
      priority: 1
    schema:
      openAPIV3Schema:
        description: A NodeClaim records one instance, from before its launch until it is gone. Deleting it ends the node.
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
            - nodeClassRef
            - requirements
            properties:
              nodeClassRef:
                description: The EC2NodeClass that the node is made from.
                type: object
                required:
                - group
                - kind
                - name
                properties:
                  group:
                    description: karpenter.k8s.aws.
                    type: string
                    pattern: ^([\s\S]+)$
                  kind:
                    description: EC2NodeClass.
                    type: string
                    pattern: ^([\s\S]+)$
                  name:
                    description: The name of the EC2NodeClass.
                    type: string
                    pattern: ^([\s\S]+)$
              requirements:
                description: Constraints on the node's labels.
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
                      description: One or more values for In. Exactly one whole number, in quotes, for Gt, Lt, Gte and
                        Lte.
                      type: array
                      items:
                        type: string
                        pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                        maxLength: 63
                    minValues:
                      description: The instance types offered to EC2 for one node must cover this many values of the label.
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
                  - rule: self.operator != 'In' || !has(self.minValues) || (has(self.values) && size(self.values) >= self.minValues)
                    message: In needs at least minValues values
                  - rule: self.key != 'kubernetes.io/hostname' && (self.key in ['karpenter.k8s.aws/capacity-reservation-id',
                      'karpenter.k8s.aws/capacity-reservation-interruptible', 'karpenter.k8s.aws/capacity-reservation-type',
                      'karpenter.k8s.aws/instance-accelerator-count', 'karpenter.k8s.aws/instance-accelerator-manufacturer',
                      'karpenter.k8s.aws/instance-accelerator-name', 'karpenter.k8s.aws/instance-capability-flex', 'karpenter.k8s.aws/instance-category',
                      'karpenter.k8s.aws/instance-cpu', 'karpenter.k8s.aws/instance-cpu-manufacturer', 'karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz',
                      'karpenter.k8s.aws/instance-ebs-bandwidth', 'karpenter.k8s.aws/instance-encryption-in-transit-supported',
                      'karpenter.k8s.aws/instance-family', 'karpenter.k8s.aws/instance-generation', 'karpenter.k8s.aws/instance-gpu-count',
                      'karpenter.k8s.aws/instance-gpu-manufacturer', 'karpenter.k8s.aws/instance-gpu-memory', 'karpenter.k8s.aws/instance-gpu-name',
                      'karpenter.k8s.aws/instance-hypervisor', 'karpenter.k8s.aws/instance-local-nvme', 'karpenter.k8s.aws/instance-memory',
                      'karpenter.k8s.aws/instance-network-bandwidth', 'karpenter.k8s.aws/instance-size', 'karpenter.k8s.aws/instance-tenancy',
                      'karpenter.k8s.aws/placement-group-id', 'karpenter.k8s.aws/placement-group-partition', 'karpenter.sh/capacity-type',
                      'karpenter.sh/nodepool', 'karpenter.k8s.aws/ec2nodeclass'] || !self.key.matches('^[^/]*(karpenter[.]sh|karpenter[.]k8s[.]aws)/'))
                    message: this label is reserved
              resources:
                description: The resources that the node must fit.
                type: object
                properties:
                  requests:
                    description: What the planned pods and the DaemonSets ask for in all.
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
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
                description: 'The node''s lifetime, or Never. Default: 720h.'
                type: string
                pattern: ^(([0-9]+[smh])+|Never)$
                maxLength: 64
                default: 720h
              terminationGracePeriod:
                description: 'The longest that a drain may take. After it, pods are deleted despite disruption budgets
                  and do-not-disrupt. Default: no limit.'
                type: string
                pattern: ^(([0-9]+[smh])+)$
                maxLength: 64
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: a NodeClaim's spec cannot be changed
          status:
            description: What Rabbet found.
            type: object
            properties:
              providerID:
                description: The instance, as aws:///zone/id.
                type: string
              imageID:
                description: The image that it booted.
                type: string
              nodeName:
                description: The Node that it registered as.
                type: string
              capacity:
                description: Its estimated capacity.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
              allocatable:
                description: How much of that pods are expected to get.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
              lastPodEventTime:
                description: When a pod last came or left.
                type: string
                format: date-time
              conditions:
                description: How far the node has come, from Launched to InstanceTerminating.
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
