# Change nothing, and show beside a running Karpenter what Rabbet would have cost. See docs/getting-started/observe.md.
# Only rabbet-observer is installed, with `settings` and `provisioner`.
observe: false

image:
  # Required. Build the image with `make dist` or the Dockerfile, and push it to a registry of your own.
  repository: ""
  # The chart's appVersion when empty.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

settings:
  # Required.
  clusterName: ""
  # What nodes are told about the API server. Both are read from EKS when empty.
  clusterEndpoint: ""
  clusterCABundle: ""
  # IRSA and Pod Identity set the region themselves.
  region: ""
  # The SQS queue of spot and health events. Without one, spot requests are polled and maintenance is not noticed.
  interruptionQueue: ""
  # Named as in Karpenter's chart; `rabbet values` copies them from its Deployment. See docs/reference/settings.md.
  # Each keeps the program's default when empty.
  batchIdleDuration: ""
  batchMaxDuration: ""
  preferencePolicy: ""
  minValuesPolicy: ""
  vmMemoryOverheadPercent: ""
  reservedENIs: ""
  subnetRefreshInterval: ""
  amiRefreshInterval: ""
  isolatedVPC: false
  eksControlPlane: false
  enableZonalShift: false
  # The scheduler's default spread, as {podTopologySpread: {defaultConstraints: [...]}} or as text.
  schedulerConfig: null
  disableDryRun: false
  disableClusterStateObservability: false
  # As in Karpenter's chart, such as {staticCapacity: true}.
  featureGates: {}
  # Schedulers whose pods Rabbet binds to the nodes that it launches for them. `scheduler.name` is added when enabled.
  schedulerNames: [default-scheduler]
  # Steer evicted pods' successors to their planned nodes, with a pod webhook. Not used when extender.registered is set.
  steeringGates: true
logLevel: info

crds:
  # Turn off to run on Karpenter's v1 CRDs, or to apply deploy/crds yourself. Uninstalling never deletes them.
  install: true

# The provisioner's, which is the only one that calls AWS.
serviceAccount:
  create: true
  name: rabbet-provisioner
  # For IRSA: eks.amazonaws.com/role-arn: arn:aws:iam::<account>:role/<role>
  annotations: {}
  # The same for observe mode, whose account is rabbet-observer and whose role should only read.
  observerAnnotations: {}

provisioner:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  # Further settings, as a container's `env`. An entry here replaces the chart's own of the same name.
  env: []
  volumes: []
  volumeMounts: []
  # The node's resolver, not CoreDNS: the provisioner may have to launch the node that CoreDNS is waiting for.
  dnsPolicy: Default
  metricsPort: 8080
  healthPort: 8081

webhook:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}
  env: []
  volumes: []
  volumeMounts: []
  port: 8443
  metricsPort: 8080
  healthPort: 8081
  # For a network plug-in whose pod addresses the API server cannot reach. The three ports must be free on the node.
  hostNetwork: false
  # With Ignore, a change made while the webhook is down is stored, and the provisioner checks it before use.
  failurePolicy: Ignore
  timeoutSeconds: 5
  # A Secret whose ca.crt signs the API server's client certificate. Other callers are then refused. EKS cannot use it.
  clientCASecret: ""

extender:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  env: []
  volumes: []
  volumeMounts: []
  port: 8443
  metricsPort: 8080
  healthPort: 8081
  # Set when your own kube-scheduler runs deploy/scheduler-config.yaml.
  registered: false
  service:
    # A fixed address, for a scheduler on the host network, which cannot resolve Service names.
    clusterIP: ""
  # A Secret whose ca.crt signs the scheduler's client certificate. Other callers are then refused. The bind verb needs it.
  clientCASecret: ""

# A second kube-scheduler with the extender registered, for managed clusters. Pods choose it by `schedulerName`.
scheduler:
  enabled: false
  name: rabbet-scheduler
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    # The cluster's own version when empty.
    tag: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # A TLS Secret with its client certificate, which `extender.clientCASecret` calls for.
  clientCertSecret: ""

# Have cert-manager issue the serving certificates. Otherwise the programs issue and rotate their own.
certManager:
  enabled: false
  # An issuer that fills in ca.crt, such as {kind: ClusterIssuer, name: internal}. The chart makes one when empty.
  issuerRef: {}

# Who may connect, where the network plug-in enforces NetworkPolicies. Each list holds NetworkPolicy peers.
networkPolicy:
  enabled: true
  # The API server, such as an ipBlock for each of an EKS cluster's own subnets. Anyone when empty.
  webhookFrom: []
  # Your own kube-scheduler. When empty, anyone if `extender.registered` is set. The chart's scheduler always may.
  extenderFrom: []
  # Prometheus. Anyone when empty.
  metricsFrom: []

# For the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

# The rest applies to every pod.
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
# Rabbet must not run on a node that it may remove.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: karpenter.sh/nodepool, operator: DoesNotExist}
# Each is given its own program's labelSelector.
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
  - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
