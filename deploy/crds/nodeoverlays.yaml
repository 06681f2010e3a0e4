# Generated from the manifest models. To update: python -m scripts.make_crds deploy/crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoverlays.karpenter.sh
spec:
  group: karpenter.sh
  scope: Cluster
  names:
    kind: NodeOverlay
    listKind: NodeOverlayList
    plural: nodeoverlays
    singular: nodeoverlay
    categories:
    - karpenter
    shortNames:
    - overlays
  conversion:
    strategy: None
  versions:
  - name: v1alpha1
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
    - name: Weight
      type: integer
      jsonPath: .spec.weight
      priority: 1
    schema:
      openAPIV3Schema:
        description: A NodeOverlay changes the price or the extended resources of instance types. It needs the gate NodeOverlay.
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
            - requirements
            properties:
              requirements:
                description: Selects offerings by their well-known labels and their NodePool's labels. Empty selects all.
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
              price:
                description: Dollars an hour, in place of the instance's price.
                type: string
                pattern: ^([0-9]+([.][0-9]+)?)$
                maxLength: 32
              priceAdjustment:
                description: 'Added to the instance''s price: signed dollars an hour, or a signed percentage.'
                type: string
                pattern: ^([+-][0-9]*[.]?[0-9]+|[+][0-9]*[.]?[0-9]+%|-[0-9]{1,2}([.][0-9]+)?%|-100%)$
                maxLength: 32
              capacity:
                description: Extended resources and huge pages that the nodes will advertise.
                type: object
                maxProperties: 100
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^([+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
                x-kubernetes-validations:
                - rule: self.all(name, !(name in ['cpu', 'memory', 'ephemeral-storage', 'pods']))
                  message: only extended resources and huge pages can be set
              weight:
                description: 'Of overlays that set the same thing, the highest wins. Default: 0.'
                type: integer
                format: int32
                minimum: 1
                maximum: 10000
            x-kubernetes-validations:
            - rule: '!has(self.price) || !has(self.priceAdjustment)'
              message: set price or priceAdjustment, not both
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
