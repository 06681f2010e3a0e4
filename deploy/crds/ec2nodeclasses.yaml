# Generated from the manifest models. To update: python -m scripts.make_crds deploy/crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ec2nodeclasses.karpenter.k8s.aws
spec:
  group: karpenter.k8s.aws
  scope: Cluster
  names:
    kind: EC2NodeClass
    listKind: EC2NodeClassList
    plural: ec2nodeclasses
    singular: ec2nodeclass
    categories:
    - karpenter
    shortNames:
    - ec2nc
    - ec2ncs
  conversion:
    strategy: None
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Role
      type: string
      jsonPath: .spec.role
      priority: 1
    schema:
      openAPIV3Schema:
        description: 'An EC2NodeClass holds the AWS settings of a NodePool''s nodes: network, image, identity and disks.'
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
            - subnetSelectorTerms
            - securityGroupSelectorTerms
            properties:
              subnetSelectorTerms:
                description: The subnets that nodes may use. A subnet must match one term in full.
                type: array
                maxItems: 30
                minItems: 1
                items:
                  type: object
                  properties:
                    id:
                      description: A subnet's id.
                      type: string
                      pattern: ^(subnet-[0-9a-z]+)$
                    tags:
                      description: Tags that must all be there. * and ? in a value are wildcards.
                      type: object
                      maxProperties: 20
                      additionalProperties:
                        type: string
                        pattern: ^([\s\S]+)$
                  x-kubernetes-validations:
                  - rule: has(self.id) || has(self.tags)
                    message: needs one of id, tags
                x-kubernetes-validations:
                - rule: size(self) == 0 || !self.all(term, has(term.id) && (has(term.tags)))
                  message: id cannot share a term with tags
              securityGroupSelectorTerms:
                description: The security groups for each node. Every group that matches a term is attached.
                type: array
                maxItems: 30
                minItems: 1
                items:
                  type: object
                  properties:
                    id:
                      description: A security group's id.
                      type: string
                      pattern: ^(sg-[0-9a-z]+)$
                    name:
                      description: A security group's name, which is not its Name tag.
                      type: string
                    tags:
                      description: Tags that must all be there. * and ? in a value are wildcards.
                      type: object
                      maxProperties: 20
                      additionalProperties:
                        type: string
                        pattern: ^([\s\S]+)$
                  x-kubernetes-validations:
                  - rule: has(self.id) || has(self.name) || has(self.tags)
                    message: needs one of id, name, tags
                x-kubernetes-validations:
                - rule: size(self) == 0 || !self.all(term, has(term.id) && (has(term.name) || has(term.tags)))
                  message: id cannot share a term with name, tags
                - rule: size(self) == 0 || !self.all(term, has(term.name) && (has(term.id) || has(term.tags)))
                  message: name cannot share a term with id, tags
              amiSelectorTerms:
                description: 'The images that nodes may boot; the newest that suits the instance is used. Required in
                  v1. Default: the latest of amiFamily.'
                type: array
                maxItems: 30
                items:
                  type: object
                  properties:
                    alias:
                      description: An EKS-optimised image as family@version, as in al2023@latest or bottlerocket@v1.20.4.
                        It must be the only term. v1 only.
                      type: string
                      pattern: ^((al2|al2023|bottlerocket|windows2019|windows2022|windows2025)@.+)$
                      maxLength: 30
                    id:
                      description: An image's id.
                      type: string
                      pattern: ^(ami-[0-9a-z]+)$
                    name:
                      description: An image's name. * and ? are wildcards.
                      type: string
                    owner:
                      description: 'An account id, self, amazon or aws-marketplace. Default: self and amazon, with a name.'
                      type: string
                    tags:
                      description: Tags that must all be there. * and ? in a value are wildcards.
                      type: object
                      maxProperties: 20
                      additionalProperties:
                        type: string
                        pattern: ^([\s\S]+)$
                    ssmParameter:
                      description: An SSM parameter that holds an image's id. v1 only.
                      type: string
                  x-kubernetes-validations:
                  - rule: has(self.alias) || has(self.id) || has(self.name) || has(self.tags) || has(self.ssmParameter)
                    message: needs one of alias, id, name, tags, ssmParameter
                x-kubernetes-validations:
                - rule: size(self) == 0 || !self.all(term, has(term.id) && (has(term.alias) || has(term.name) || has(term.owner)
                    || has(term.tags)))
                  message: id cannot share a term with alias, name, owner, tags
                - rule: size(self) == 1 || !self.exists(term, has(term.alias))
                  message: an alias must be the only term
              amiFamily:
                description: 'Decides the form of the user data and the default disks. Required without an alias. Ubuntu
                  is v1beta1 only, and Windows2025 is v1 only. Default: that of the alias.'
                type: string
                enum:
                - AL2
                - AL2023
                - Bottlerocket
                - Ubuntu
                - Windows2019
                - Windows2022
                - Windows2025
                - Custom
              role:
                description: The nodes' IAM role, for which Rabbet makes an instance profile.
                type: string
                pattern: ^([\s\S]+)$
              instanceProfile:
                description: An instance profile of your own. Set this or role.
                type: string
                pattern: ^([\s\S]+)$
              tags:
                description: Tags for instances, volumes and launch templates.
                type: object
                additionalProperties:
                  type: string
              userData:
                description: Merged with the settings that join the cluster. Custom takes it as it is.
                type: string
              kubelet:
                description: Kubelet settings. v1 only.
                type: object
                properties:
                  clusterDNS:
                    description: IP addresses of the DNS servers for pods.
                    type: array
                    items:
                      type: string
                  maxPods:
                    description: 'The most pods on one node. Default: what the instance''s network interfaces allow.'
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
                    description: For each eviction signal, the quantity or percentage below which pods are evicted at
                      once.
                    type: object
                    maxProperties: 6
                    additionalProperties:
                      type: string
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree', 'pid.available'])
                      message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                        imagefs.inodesFree, pid.available
                  evictionSoft:
                    description: For each eviction signal, the level below which pods are evicted after a grace period.
                    type: object
                    maxProperties: 6
                    additionalProperties:
                      type: string
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree', 'pid.available'])
                      message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                        imagefs.inodesFree, pid.available
                  evictionSoftGracePeriod:
                    description: For each signal in evictionSoft, how long the level must stay low.
                    type: object
                    maxProperties: 6
                    additionalProperties:
                      type: string
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree', 'pid.available'])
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
                - rule: '!has(self.evictionSoft) || self.evictionSoft.all(key, has(self.evictionSoftGracePeriod) && key
                    in self.evictionSoftGracePeriod)'
                  message: each key of evictionSoft must also be in evictionSoftGracePeriod
                - rule: '!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(key, has(self.evictionSoft)
                    && key in self.evictionSoft)'
                  message: each key of evictionSoftGracePeriod must also be in evictionSoft
              blockDeviceMappings:
                description: 'The nodes'' disks. They replace all of the family''s own. Default: the family''s own.'
                type: array
                maxItems: 50
                items:
                  type: object
                  properties:
                    deviceName:
                      description: The device, as in /dev/xvda.
                      type: string
                    rootVolume:
                      description: Whether the kubelet keeps pods' storage here. At most one is true.
                      type: boolean
                    ebs:
                      description: The EBS volume. It needs volumeSize or snapshotID.
                      type: object
                      properties:
                        volumeSize:
                          description: 'The volume''s size: up to 59000Gi, 64000G, 58Ti or 64T.'
                          type: string
                          pattern: ^([1-9][0-9]{0,4}(Gi|G|Ti|T))$
                        volumeType:
                          description: The EBS volume type.
                          type: string
                          enum:
                          - standard
                          - io1
                          - io2
                          - gp2
                          - gp3
                          - sc1
                          - st1
                        encrypted:
                          description: Whether the volume is encrypted.
                          type: boolean
                        kmsKeyID:
                          description: The KMS key that encrypts it.
                          type: string
                        deleteOnTermination:
                          description: Whether it is deleted with the instance.
                          type: boolean
                        iops:
                          description: Provisioned operations a second, for gp3, io1 and io2.
                          type: integer
                          format: int64
                          minimum: 0
                        throughput:
                          description: Provisioned MiB a second, for gp3.
                          type: integer
                          format: int64
                          minimum: 0
                        snapshotID:
                          description: The snapshot to make it from.
                          type: string
                        volumeInitializationRate:
                          description: MiB a second at which the snapshot is loaded. v1 only.
                          type: integer
                          format: int32
                          minimum: 100
                          maximum: 300
                      x-kubernetes-validations:
                      - rule: has(self.snapshotID) || has(self.volumeSize)
                        message: needs one of snapshotID, volumeSize
                      - rule: '!has(self.volumeInitializationRate) || has(self.snapshotID)'
                        message: volumeInitializationRate needs snapshotID
                x-kubernetes-validations:
                - rule: self.filter(each, has(each.rootVolume) && each.rootVolume).size() <= 1
                  message: at most one is the rootVolume
              instanceStorePolicy:
                description: With RAID0, the instance's local disks hold pods' ephemeral storage.
                type: string
                enum:
                - RAID0
              metadataOptions:
                description: Access to the instance metadata service.
                type: object
                properties:
                  httpEndpoint:
                    description: 'Whether the service answers. Default: enabled.'
                    type: string
                    enum:
                    - enabled
                    - disabled
                    default: enabled
                  httpProtocolIPv6:
                    description: 'Whether it answers over IPv6. Default: disabled.'
                    type: string
                    enum:
                    - enabled
                    - disabled
                    default: disabled
                  httpPutResponseHopLimit:
                    description: 'How many network hops a token may travel. With 1, only pods on the host network get
                      one. Default: 1 in v1, 2 in v1beta1.'
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 64
                    default: 1
                  httpTokens:
                    description: 'Whether callers need a session token (IMDSv2). Default: required.'
                    type: string
                    enum:
                    - required
                    - optional
                    default: required
                default: {}
              detailedMonitoring:
                description: Whether EC2 reports metrics every minute.
                type: boolean
              associatePublicIPAddress:
                description: 'Whether nodes get a public address. Default: as the subnet says.'
                type: boolean
              context:
                description: Passed on to EC2 Fleet as its Context.
                type: string
              ipPrefixCount:
                description: How many IP prefixes the first network interface starts with. v1 only.
                type: integer
                format: int32
                minimum: 0
                maximum: 2147483647
              connectionTracking:
                description: Seconds after which security groups forget an idle flow. v1 only.
                type: object
                properties:
                  tcpEstablishedTimeout:
                    description: For idle TCP connections.
                    type: integer
                    format: int32
                    minimum: 60
                    maximum: 432000
                  udpStreamTimeout:
                    description: For idle two-way UDP flows.
                    type: integer
                    format: int32
                    minimum: 60
                    maximum: 180
                  udpTimeout:
                    description: For other idle UDP flows.
                    type: integer
                    format: int32
                    minimum: 30
                    maximum: 60
                x-kubernetes-validations:
                - rule: has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout) || has(self.udpTimeout)
                  message: needs one of tcpEstablishedTimeout, udpStreamTimeout, udpTimeout
              cpuOptions:
                description: Processor settings. v1 only.
                type: object
                properties:
                  nestedVirtualization:
                    description: Whether nodes can run virtual machines. Only some instance types can.
                    type: string
                    enum:
                    - enabled
                    - disabled
              capacityReservationSelectorTerms:
                description: The capacity reservations and capacity blocks to use first. One must match a term in full.
                  v1 only.
                type: array
                maxItems: 30
                items:
                  type: object
                  properties:
                    id:
                      description: A capacity reservation's id.
                      type: string
                      pattern: ^(cr-[0-9a-z]+)$
                    tags:
                      description: Tags that must all be there. * and ? in a value are wildcards.
                      type: object
                      maxProperties: 20
                      additionalProperties:
                        type: string
                        pattern: ^([\s\S]+)$
                    ownerID:
                      description: The account that owns it.
                      type: string
                      pattern: ^([0-9]{12})$
                    instanceMatchCriteria:
                      description: Whether instances that do not name it may use it.
                      type: string
                      enum:
                      - open
                      - targeted
                  x-kubernetes-validations:
                  - rule: has(self.id) || has(self.tags) || has(self.instanceMatchCriteria)
                    message: needs one of id, tags, instanceMatchCriteria
                x-kubernetes-validations:
                - rule: size(self) == 0 || !self.all(term, has(term.id) && (has(term.instanceMatchCriteria) || has(term.ownerID)
                    || has(term.tags)))
                  message: id cannot share a term with instanceMatchCriteria, ownerID, tags
              placementGroupSelector:
                description: A placement group to launch into. v1 only.
                type: object
                properties:
                  id:
                    description: A placement group's id. A group that another account shares needs it.
                    type: string
                    pattern: ^(pg-[0-9a-z]+)$
                  name:
                    description: A placement group's name.
                    type: string
                    pattern: ^([\s\S]+)$
                x-kubernetes-validations:
                - rule: has(self.id) != has(self.name)
                  message: set exactly one of id and name
              networkInterfaces:
                description: 'All of the nodes'' network interfaces. Device 0 of card 0 must be an ordinary one. v1 only.
                  Default: one, or EFA interfaces for pods that request them.'
                type: array
                maxItems: 150
                items:
                  type: object
                  required:
                  - networkCardIndex
                  - deviceIndex
                  - interfaceType
                  properties:
                    networkCardIndex:
                      description: The network card.
                      type: integer
                      format: int32
                      minimum: 0
                      maximum: 2147483647
                    deviceIndex:
                      description: The position on that card.
                      type: integer
                      format: int32
                      minimum: 0
                      maximum: 2147483647
                    interfaceType:
                      description: An efa-only interface has no address.
                      type: string
                      enum:
                      - interface
                      - efa-only
                x-kubernetes-validations:
                - rule: size(self) == 0 || self.exists(each, each.networkCardIndex + each.deviceIndex == 0 && each.interfaceType
                    == 'interface')
                  message: device 0 of network card 0 must be there, with the interfaceType interface
                - rule: self.all(one, self.exists_one(other, other.networkCardIndex == one.networkCardIndex && (other.deviceIndex
                    == one.deviceIndex || (one.interfaceType == 'efa-only' && other.interfaceType == 'efa-only'))))
                  message: a network card takes each deviceIndex once, and one efa-only interface
            x-kubernetes-validations:
            - rule: has(self.role) != has(self.instanceProfile)
              message: set exactly one of role and instanceProfile
            - rule: has(self.amiFamily) || (has(self.amiSelectorTerms) && self.amiSelectorTerms.exists(term, has(term.alias)))
              message: set amiFamily, or an alias in amiSelectorTerms
            - rule: '!has(self.amiFamily) || self.amiFamily != ''Custom'' || (has(self.amiSelectorTerms) && size(self.amiSelectorTerms)
                > 0)'
              message: amiFamily Custom needs amiSelectorTerms
          status:
            description: What Rabbet found.
            type: object
            properties:
              subnets:
                description: The subnets that the terms select.
                type: array
                items:
                  type: object
                  properties:
                    id:
                      description: The subnet's id.
                      type: string
                    zone:
                      description: Its zone's name.
                      type: string
                    zoneID:
                      description: Its zone's id.
                      type: string
              securityGroups:
                description: The security groups that the terms select.
                type: array
                items:
                  type: object
                  properties:
                    id:
                      description: The group's id.
                      type: string
                    name:
                      description: Its name.
                      type: string
              amis:
                description: The images that new nodes boot.
                type: array
                items:
                  type: object
                  properties:
                    id:
                      description: The image's id.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    deprecated:
                      description: Whether its owner has deprecated it.
                      type: boolean
                    requirements:
                      description: The instances that it suits.
                      type: array
                      items:
                        type: object
                        properties:
                          key:
                            description: A node label.
                            type: string
                          operator:
                            description: How it relates to the values.
                            type: string
                          values:
                            description: The values.
                            type: array
                            items:
                              type: string
              instanceProfile:
                description: The instance profile that new nodes get.
                type: string
              capacityReservations:
                description: The active capacity reservations that nodes can use.
                type: array
                items:
                  type: object
                  properties:
                    id:
                      description: The reservation's id.
                      type: string
                    availabilityZone:
                      description: Its zone.
                      type: string
                    instanceType:
                      description: Its instance type.
                      type: string
                    instanceMatchCriteria:
                      description: open or targeted.
                      type: string
                    ownerID:
                      description: The account that owns it.
                      type: string
                    endTime:
                      description: When it ends.
                      type: string
                      format: date-time
                    interruptible:
                      description: Whether its owner may take it back.
                      type: boolean
                    reservationType:
                      description: default or capacity-block.
                      type: string
                    state:
                      description: active or expiring.
                      type: string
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
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Role
      type: string
      jsonPath: .spec.role
      priority: 1
    schema:
      openAPIV3Schema:
        description: 'An EC2NodeClass holds the AWS settings of a NodePool''s nodes: network, image, identity and disks.'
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
            - subnetSelectorTerms
            - securityGroupSelectorTerms
            properties:
              subnetSelectorTerms:
                description: The subnets that nodes may use. A subnet must match one term in full.
                type: array
                maxItems: 30
                minItems: 1
                items:
                  type: object
                  properties:
                    id:
                      description: A subnet's id.
                      type: string
                      pattern: ^(subnet-[0-9a-z]+)$
                    tags:
                      description: Tags that must all be there. * and ? in a value are wildcards.
                      type: object
                      maxProperties: 20
                      additionalProperties:
                        type: string
                        pattern: ^([\s\S]+)$
                  x-kubernetes-validations:
                  - rule: has(self.id) || has(self.tags)
                    message: needs one of id, tags
                x-kubernetes-validations:
                - rule: size(self) == 0 || !self.all(term, has(term.id) && (has(term.tags)))
                  message: id cannot share a term with tags
              securityGroupSelectorTerms:
                description: The security groups for each node. Every group that matches a term is attached.
                type: array
                maxItems: 30
                minItems: 1
                items:
                  type: object
                  properties:
                    id:
                      description: A security group's id.
                      type: string
                      pattern: ^(sg-[0-9a-z]+)$
                    name:
                      description: A security group's name, which is not its Name tag.
                      type: string
                    tags:
                      description: Tags that must all be there. * and ? in a value are wildcards.
                      type: object
                      maxProperties: 20
                      additionalProperties:
                        type: string
                        pattern: ^([\s\S]+)$
                  x-kubernetes-validations:
                  - rule: has(self.id) || has(self.name) || has(self.tags)
                    message: needs one of id, name, tags
                x-kubernetes-validations:
                - rule: size(self) == 0 || !self.all(term, has(term.id) && (has(term.name) || has(term.tags)))
                  message: id cannot share a term with name, tags
                - rule: size(self) == 0 || !self.all(term, has(term.name) && (has(term.id) || has(term.tags)))
                  message: name cannot share a term with id, tags
              amiSelectorTerms:
                description: 'The images that nodes may boot; the newest that suits the instance is used. Required in
                  v1. Default: the latest of amiFamily.'
                type: array
                maxItems: 30
                items:
                  type: object
                  properties:
                    alias:
                      description: An EKS-optimised image as family@version, as in al2023@latest or bottlerocket@v1.20.4.
                        It must be the only term. v1 only.
                      type: string
                      pattern: ^((al2|al2023|bottlerocket|windows2019|windows2022|windows2025)@.+)$
                      maxLength: 30
                    id:
                      description: An image's id.
                      type: string
                      pattern: ^(ami-[0-9a-z]+)$
                    name:
                      description: An image's name. * and ? are wildcards.
                      type: string
                    owner:
                      description: 'An account id, self, amazon or aws-marketplace. Default: self and amazon, with a name.'
                      type: string
                    tags:
                      description: Tags that must all be there. * and ? in a value are wildcards.
                      type: object
                      maxProperties: 20
                      additionalProperties:
                        type: string
                        pattern: ^([\s\S]+)$
                    ssmParameter:
                      description: An SSM parameter that holds an image's id. v1 only.
                      type: string
                  x-kubernetes-validations:
                  - rule: has(self.alias) || has(self.id) || has(self.name) || has(self.tags) || has(self.ssmParameter)
                    message: needs one of alias, id, name, tags, ssmParameter
                x-kubernetes-validations:
                - rule: size(self) == 0 || !self.all(term, has(term.id) && (has(term.alias) || has(term.name) || has(term.owner)
                    || has(term.tags)))
                  message: id cannot share a term with alias, name, owner, tags
                - rule: size(self) == 1 || !self.exists(term, has(term.alias))
                  message: an alias must be the only term
              amiFamily:
                description: 'Decides the form of the user data and the default disks. Required without an alias. Ubuntu
                  is v1beta1 only, and Windows2025 is v1 only. Default: that of the alias.'
                type: string
                enum:
                - AL2
                - AL2023
                - Bottlerocket
                - Ubuntu
                - Windows2019
                - Windows2022
                - Windows2025
                - Custom
              role:
                description: The nodes' IAM role, for which Rabbet makes an instance profile.
                type: string
                pattern: ^([\s\S]+)$
              instanceProfile:
                description: An instance profile of your own. Set this or role.
                type: string
                pattern: ^([\s\S]+)$
              tags:
                description: Tags for instances, volumes and launch templates.
                type: object
                additionalProperties:
                  type: string
              userData:
                description: Merged with the settings that join the cluster. Custom takes it as it is.
                type: string
              kubelet:
                description: Kubelet settings. v1 only.
                type: object
                properties:
                  clusterDNS:
                    description: IP addresses of the DNS servers for pods.
                    type: array
                    items:
                      type: string
                  maxPods:
                    description: 'The most pods on one node. Default: what the instance''s network interfaces allow.'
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
                    description: For each eviction signal, the quantity or percentage below which pods are evicted at
                      once.
                    type: object
                    maxProperties: 6
                    additionalProperties:
                      type: string
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree', 'pid.available'])
                      message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                        imagefs.inodesFree, pid.available
                  evictionSoft:
                    description: For each eviction signal, the level below which pods are evicted after a grace period.
                    type: object
                    maxProperties: 6
                    additionalProperties:
                      type: string
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree', 'pid.available'])
                      message: the keys are memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                        imagefs.inodesFree, pid.available
                  evictionSoftGracePeriod:
                    description: For each signal in evictionSoft, how long the level must stay low.
                    type: object
                    maxProperties: 6
                    additionalProperties:
                      type: string
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree', 'pid.available'])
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
                - rule: '!has(self.evictionSoft) || self.evictionSoft.all(key, has(self.evictionSoftGracePeriod) && key
                    in self.evictionSoftGracePeriod)'
                  message: each key of evictionSoft must also be in evictionSoftGracePeriod
                - rule: '!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(key, has(self.evictionSoft)
                    && key in self.evictionSoft)'
                  message: each key of evictionSoftGracePeriod must also be in evictionSoft
              blockDeviceMappings:
                description: 'The nodes'' disks. They replace all of the family''s own. Default: the family''s own.'
                type: array
                maxItems: 50
                items:
                  type: object
                  properties:
                    deviceName:
                      description: The device, as in /dev/xvda.
                      type: string
                    rootVolume:
                      description: Whether the kubelet keeps pods' storage here. At most one is true.
                      type: boolean
                    ebs:
                      description: The EBS volume. It needs volumeSize or snapshotID.
                      type: object
                      properties:
                        volumeSize:
                          description: 'The volume''s size: up to 59000Gi, 64000G, 58Ti or 64T.'
                          type: string
                          pattern: ^([1-9][0-9]{0,4}(Gi|G|Ti|T))$
                        volumeType:
                          description: The EBS volume type.
                          type: string
                          enum:
                          - standard
                          - io1
                          - io2
                          - gp2
                          - gp3
                          - sc1
                          - st1
                        encrypted:
                          description: Whether the volume is encrypted.
                          type: boolean
                        kmsKeyID:
                          description: The KMS key that encrypts it.
                          type: string
                        deleteOnTermination:
                          description: Whether it is deleted with the instance.
                          type: boolean
                        iops:
                          description: Provisioned operations a second, for gp3, io1 and io2.
                          type: integer
                          format: int64
                          minimum: 0
                        throughput:
                          description: Provisioned MiB a second, for gp3.
                          type: integer
                          format: int64
                          minimum: 0
                        snapshotID:
                          description: The snapshot to make it from.
                          type: string
                        volumeInitializationRate:
                          description: MiB a second at which the snapshot is loaded. v1 only.
                          type: integer
                          format: int32
                          minimum: 100
                          maximum: 300
                      x-kubernetes-validations:
                      - rule: has(self.snapshotID) || has(self.volumeSize)
                        message: needs one of snapshotID, volumeSize
                      - rule: '!has(self.volumeInitializationRate) || has(self.snapshotID)'
                        message: volumeInitializationRate needs snapshotID
                x-kubernetes-validations:
                - rule: self.filter(each, has(each.rootVolume) && each.rootVolume).size() <= 1
                  message: at most one is the rootVolume
              instanceStorePolicy:
                description: With RAID0, the instance's local disks hold pods' ephemeral storage.
                type: string
                enum:
                - RAID0
              metadataOptions:
                description: Access to the instance metadata service.
                type: object
                properties:
                  httpEndpoint:
                    description: 'Whether the service answers. Default: enabled.'
                    type: string
                    enum:
                    - enabled
                    - disabled
                    default: enabled
                  httpProtocolIPv6:
                    description: 'Whether it answers over IPv6. Default: disabled.'
                    type: string
                    enum:
                    - enabled
                    - disabled
                    default: disabled
                  httpPutResponseHopLimit:
                    description: 'How many network hops a token may travel. With 1, only pods on the host network get
                      one. Default: 1 in v1, 2 in v1beta1.'
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 64
                    default: 2
                  httpTokens:
                    description: 'Whether callers need a session token (IMDSv2). Default: required.'
                    type: string
                    enum:
                    - required
                    - optional
                    default: required
                default: {}
              detailedMonitoring:
                description: Whether EC2 reports metrics every minute.
                type: boolean
              associatePublicIPAddress:
                description: 'Whether nodes get a public address. Default: as the subnet says.'
                type: boolean
              context:
                description: Passed on to EC2 Fleet as its Context.
                type: string
              ipPrefixCount:
                description: How many IP prefixes the first network interface starts with. v1 only.
                type: integer
                format: int32
                minimum: 0
                maximum: 2147483647
              connectionTracking:
                description: Seconds after which security groups forget an idle flow. v1 only.
                type: object
                properties:
                  tcpEstablishedTimeout:
                    description: For idle TCP connections.
                    type: integer
                    format: int32
                    minimum: 60
                    maximum: 432000
                  udpStreamTimeout:
                    description: For idle two-way UDP flows.
                    type: integer
                    format: int32
                    minimum: 60
                    maximum: 180
                  udpTimeout:
                    description: For other idle UDP flows.
                    type: integer
                    format: int32
                    minimum: 30
                    maximum: 60
                x-kubernetes-validations:
                - rule: has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout) || has(self.udpTimeout)
                  message: needs one of tcpEstablishedTimeout, udpStreamTimeout, udpTimeout
              cpuOptions:
                description: Processor settings. v1 only.
                type: object
                properties:
                  nestedVirtualization:
                    description: Whether nodes can run virtual machines. Only some instance types can.
                    type: string
                    enum:
                    - enabled
                    - disabled
              capacityReservationSelectorTerms:
                description: The capacity reservations and capacity blocks to use first. One must match a term in full.
                  v1 only.
                type: array
                maxItems: 30
                items:
                  type: object
                  properties:
                    id:
                      description: A capacity reservation's id.
                      type: string
                      pattern: ^(cr-[0-9a-z]+)$
                    tags:
                      description: Tags that must all be there. * and ? in a value are wildcards.
                      type: object
                      maxProperties: 20
                      additionalProperties:
                        type: string
                        pattern: ^([\s\S]+)$
                    ownerID:
                      description: The account that owns it.
                      type: string
                      pattern: ^([0-9]{12})$
                    instanceMatchCriteria:
                      description: Whether instances that do not name it may use it.
                      type: string
                      enum:
                      - open
                      - targeted
                  x-kubernetes-validations:
                  - rule: has(self.id) || has(self.tags) || has(self.instanceMatchCriteria)
                    message: needs one of id, tags, instanceMatchCriteria
                x-kubernetes-validations:
                - rule: size(self) == 0 || !self.all(term, has(term.id) && (has(term.instanceMatchCriteria) || has(term.ownerID)
                    || has(term.tags)))
                  message: id cannot share a term with instanceMatchCriteria, ownerID, tags
              placementGroupSelector:
                description: A placement group to launch into. v1 only.
                type: object
                properties:
                  id:
                    description: A placement group's id. A group that another account shares needs it.
                    type: string
                    pattern: ^(pg-[0-9a-z]+)$
                  name:
                    description: A placement group's name.
                    type: string
                    pattern: ^([\s\S]+)$
                x-kubernetes-validations:
                - rule: has(self.id) != has(self.name)
                  message: set exactly one of id and name
              networkInterfaces:
                description: 'All of the nodes'' network interfaces. Device 0 of card 0 must be an ordinary one. v1 only.
                  Default: one, or EFA interfaces for pods that request them.'
                type: array
                maxItems: 150
                items:
                  type: object
                  required:
                  - networkCardIndex
                  - deviceIndex
                  - interfaceType
                  properties:
                    networkCardIndex:
                      description: The network card.
                      type: integer
                      format: int32
                      minimum: 0
                      maximum: 2147483647
                    deviceIndex:
                      description: The position on that card.
                      type: integer
                      format: int32
                      minimum: 0
                      maximum: 2147483647
                    interfaceType:
                      description: An efa-only interface has no address.
                      type: string
                      enum:
                      - interface
                      - efa-only
                x-kubernetes-validations:
                - rule: size(self) == 0 || self.exists(each, each.networkCardIndex + each.deviceIndex == 0 && each.interfaceType
                    == 'interface')
                  message: device 0 of network card 0 must be there, with the interfaceType interface
                - rule: self.all(one, self.exists_one(other, other.networkCardIndex == one.networkCardIndex && (other.deviceIndex
                    == one.deviceIndex || (one.interfaceType == 'efa-only' && other.interfaceType == 'efa-only'))))
                  message: a network card takes each deviceIndex once, and one efa-only interface
            x-kubernetes-validations:
            - rule: has(self.role) != has(self.instanceProfile)
              message: set exactly one of role and instanceProfile
            - rule: has(self.amiFamily) || (has(self.amiSelectorTerms) && self.amiSelectorTerms.exists(term, has(term.alias)))
              message: set amiFamily, or an alias in amiSelectorTerms
            - rule: '!has(self.amiFamily) || self.amiFamily != ''Custom'' || (has(self.amiSelectorTerms) && size(self.amiSelectorTerms)
                > 0)'
              message: amiFamily Custom needs amiSelectorTerms
          status:
            description: What Rabbet found.
            type: object
            properties:
              subnets:
                description: The subnets that the terms select.
                type: array
                items:
                  type: object
                  properties:
                    id:
                      description: The subnet's id.
                      type: string
                    zone:
                      description: Its zone's name.
                      type: string
                    zoneID:
                      description: Its zone's id.
                      type: string
              securityGroups:
                description: The security groups that the terms select.
                type: array
                items:
                  type: object
                  properties:
                    id:
                      description: The group's id.
                      type: string
                    name:
                      description: Its name.
                      type: string
              amis:
                description: The images that new nodes boot.
                type: array
                items:
                  type: object
                  properties:
                    id:
                      description: The image's id.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    deprecated:
                      description: Whether its owner has deprecated it.
                      type: boolean
                    requirements:
                      description: The instances that it suits.
                      type: array
                      items:
                        type: object
                        properties:
                          key:
                            description: A node label.
                            type: string
                          operator:
                            description: How it relates to the values.
                            type: string
                          values:
                            description: The values.
                            type: array
                            items:
                              type: string
              instanceProfile:
                description: The instance profile that new nodes get.
                type: string
              capacityReservations:
                description: The active capacity reservations that nodes can use.
                type: array
                items:
                  type: object
                  properties:
                    id:
                      description: The reservation's id.
                      type: string
                    availabilityZone:
                      description: Its zone.
                      type: string
                    instanceType:
                      description: Its instance type.
                      type: string
                    instanceMatchCriteria:
                      description: open or targeted.
                      type: string
                    ownerID:
                      description: The account that owns it.
                      type: string
                    endTime:
                      description: When it ends.
                      type: string
                      format: date-time
                    interruptible:
                      description: Whether its owner may take it back.
                      type: boolean
                    reservationType:
                      description: default or capacity-block.
                      type: string
                    state:
                      description: active or expiring.
                      type: string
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
