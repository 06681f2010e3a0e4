# Generated from the manifest models. To update: python -m scripts.make_crds deploy/crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitybuffers.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names:
    kind: CapacityBuffer
    listKind: CapacityBufferList
    plural: capacitybuffers
    singular: capacitybuffer
    categories:
    - karpenter
    shortNames:
    - cb
  conversion:
    strategy: None
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Replicas
      type: integer
      jsonPath: .status.replicas
    - name: Fits
      type: string
      jsonPath: .status.conditions[?(@.type=="Provisioning")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A CapacityBuffer keeps free capacity for pods that do not exist yet. It needs the gate CapacityBuffer.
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
            properties:
              podTemplateRef:
                description: A PodTemplate in this namespace that gives the pods' shape.
                type: object
                required:
                - name
                properties:
                  name:
                    description: The PodTemplate's name.
                    type: string
                    pattern: ^([\s\S]+)$
              scalableRef:
                description: A workload in this namespace that gives the pods' shape.
                type: object
                required:
                - kind
                - name
                properties:
                  apiGroup:
                    description: 'The workload''s API group. Default: apps.'
                    type: string
                  kind:
                    description: Deployment, StatefulSet or ReplicaSet.
                    type: string
                    pattern: ^([\s\S]+)$
                  name:
                    description: The workload's name.
                    type: string
                    pattern: ^([\s\S]+)$
              replicas:
                description: How many such pods to keep free capacity for.
                type: integer
                format: int32
                minimum: 0
                maximum: 2147483647
              percentage:
                description: The same, as a share of the workload's replicas, rounded up. The larger of the two counts.
                type: integer
                format: int32
                minimum: 0
                maximum: 2147483647
              limits:
                description: The most that the pods may request in all. Alone, it sets their number.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
              provisioningStrategy:
                description: 'Only the default is supported. Default: buffer.x-k8s.io/active-capacity.'
                type: string
                default: buffer.x-k8s.io/active-capacity
            x-kubernetes-validations:
            - rule: '!has(self.podTemplateRef) || !has(self.scalableRef)'
              message: set podTemplateRef or scalableRef, not both
            - rule: '!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)'
              message: podTemplateRef needs replicas or limits
          status:
            description: What Rabbet found.
            type: object
            properties:
              replicas:
                description: How many pods it comes to.
                type: integer
                format: int32
                minimum: 0
                maximum: 2147483647
              podTemplateRef:
                description: The PodTemplate that was read.
                type: object
                required:
                - name
                properties:
                  name:
                    description: The PodTemplate's name.
                    type: string
                    pattern: ^([\s\S]+)$
              podTemplateGeneration:
                description: The generation of that PodTemplate.
                type: integer
                format: int64
                minimum: 0
              provisioningStrategy:
                description: The strategy that was read.
                type: string
              conditions:
                description: ReadyForProvisioning and Provisioning.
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
