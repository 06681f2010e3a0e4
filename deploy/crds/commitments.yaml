# Generated from the manifest models. To update: python -m scripts.make_crds deploy/crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: commitments.rabbet.sh
spec:
  group: rabbet.sh
  scope: Cluster
  names:
    kind: Commitment
    listKind: CommitmentList
    plural: commitments
    singular: commitment
    categories:
    - karpenter
  conversion:
    strategy: None
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Family
      type: string
      jsonPath: .spec.family
    - name: Amount
      type: string
      jsonPath: .spec.amount
    - name: Used
      type: string
      jsonPath: .status.utilization
    - name: Ends
      type: string
      jsonPath: .spec.endDate
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A Commitment declares a Savings Plan or Reserved Instances, so that what is paid for is used first.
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
            - amount
            - rate
            properties:
              family:
                description: 'The instance family that it pays for. Default: any.'
                type: string
                pattern: ^([a-z][a-z0-9-]*)$
                maxLength: 30
              instanceType:
                description: In place of family, for Reserved Instances of one size.
                type: string
                pattern: ^([a-z][a-z0-9-]*[.][a-z0-9-]+)$
                maxLength: 63
              zone:
                description: With instanceType, for zonal Reserved Instances.
                type: string
                pattern: ^([a-z][a-z0-9-]*[a-z])$
                maxLength: 63
              amount:
                description: The dollars an hour that are committed and are left for Rabbet's nodes.
                type: string
                pattern: ^([0-9]{1,7}([.][0-9]+)?)$
                maxLength: 32
              rate:
                description: 'The share of the list price that it is charged: 0.72 for a discount of 28%.'
                type: string
                pattern: ^(0[.][0-9]?[1-9][0-9]*|0[.][1-9]0*|1([.]0+)?)$
                maxLength: 32
              endDate:
                description: 'When it ends. A date alone means its start, in UTC. Default: never.'
                type: string
                pattern: ^(2[0-9]{3}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2}))?)$
                maxLength: 40
            x-kubernetes-validations:
            - rule: '!has(self.family) || !has(self.instanceType)'
              message: set family or instanceType, not both
            - rule: '!has(self.zone) || has(self.instanceType)'
              message: zone needs instanceType
          status:
            description: What Rabbet found.
            type: object
            properties:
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
              used:
                description: The dollars an hour of the amount that nodes use.
                type: string
              utilization:
                description: The same as a percentage.
                type: string
