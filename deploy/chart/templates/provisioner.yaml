{{/* The provisioner's settings as JSON. The observer takes the same, so that it forecasts what they would do. */}}
{{- define "rabbet.provisionerEnv" -}}
{{- $settings := .root.Values.settings }}
{{- $gates := list }}
{{- range $gate, $on := $settings.featureGates }}
{{- $gates = append $gates (printf "%s=%t" (title $gate) $on) }}
{{- end }}
{{- $isNamed := $settings.clusterName }}
{{- range .root.Values.provisioner.env }}
{{- $isNamed = or $isNamed (eq .name "CLUSTER_NAME") }}
{{- end }}
{{- if not $isNamed }}
{{- fail "set settings.clusterName to the name of your cluster" }}
{{- end }}
{{- /* A number becomes text first, since 0 would count as unset. */}}
{{- $env := dict
  "CLUSTER_NAME" $settings.clusterName
  "CLUSTER_ENDPOINT" $settings.clusterEndpoint
  "CLUSTER_CA_BUNDLE" $settings.clusterCABundle
  "AWS_REGION" $settings.region
  "INTERRUPTION_QUEUE" $settings.interruptionQueue
  "BATCH_IDLE_DURATION" $settings.batchIdleDuration
  "BATCH_MAX_DURATION" $settings.batchMaxDuration
  "PREFERENCE_POLICY" $settings.preferencePolicy
  "MIN_VALUES_POLICY" $settings.minValuesPolicy
  "VM_MEMORY_OVERHEAD_PERCENT" (dig "vmMemoryOverheadPercent" "" $settings | toString)
  "RESERVED_ENIS" (dig "reservedENIs" "" $settings | toString)
  "SUBNET_REFRESH_INTERVAL" $settings.subnetRefreshInterval
  "AMI_REFRESH_INTERVAL" $settings.amiRefreshInterval
  "ISOLATED_VPC" $settings.isolatedVPC
  "EKS_CONTROL_PLANE" $settings.eksControlPlane
  "ENABLE_ZONAL_SHIFT" $settings.enableZonalShift
  "DISABLE_DRY_RUN" $settings.disableDryRun
  "DISABLE_CLUSTER_STATE_OBSERVABILITY" $settings.disableClusterStateObservability
  "FEATURE_GATES" (join "," $gates)
  "SCHEDULER_NAMES" (include "rabbet.schedulerNames" .)
  "SCHEDULER_CONFIG" (include "rabbet.defaultSpread" .root)
  "STEERING" (or .root.Values.extender.registered .root.Values.scheduler.enabled | toString)
  "STEERING_GATES" (empty $settings.steeringGates | not | toString)
  "STEERED_SCHEDULERS" (ternary .root.Values.scheduler.name "" (and .root.Values.scheduler.enabled (not .root.Values.extender.registered)))
}}
{{- toJson $env }}
{{- end }}
{{- if not .Values.observe }}
{{- $self := dict "root" $ "component" "provisioner" }}
{{- include "rabbet.program" (merge (dict "env" (include "rabbet.provisionerEnv" $self | fromJson)) $self) }}
{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "rabbet.metadata" (merge (pick .Values.serviceAccount "name" "annotations") $self) }}
{{- end }}
---
{{ include "rabbet.role" (merge (dict "kind" "ClusterRole") $self) }}
  {{- include "rabbet.placementRules" . | nindent 2 }}
  {{- include "rabbet.standbyRules" . | nindent 2 }}
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch]
  # `patch` removes one annotation when Karpenter comes back, so that it stamps the NodeClaims again.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, watch, patch]
  - apiGroups: [rabbet.sh]
    resources: [commitments]
    verbs: [get, list, watch]
  - apiGroups: [rabbet.sh]
    resources: [commitments/status]
    verbs: [patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools/status, nodeclaims/status, nodeoverlays/status]
    verbs: [patch]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses/status]
    verbs: [patch]
  # Some clusters ask for this before an owner reference may block its owner's deletion.
  - apiGroups: [karpenter.sh]
    resources: [nodepools/finalizers, nodeclaims/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Only once a node's terminationGracePeriod has run out.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # To nominate a node for a gated pod.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To lift its gate, and for surge before drain, which sets the old pod aside and follows its Deployment.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  # To launch ahead of pods that have been asked for and have yet to be created.
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  # The sizes of gangs.
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # CapacityBuffers, and the objects that shape their pods.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
{{ include "rabbet.role" (merge (dict "kind" "Role") $self) }}
  {{- include "rabbet.leaseRules" "karpenter-leader-election" | nindent 2 }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rabbet-steering]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rabbet-state]
    verbs: [get, patch]
---
{{ include "rabbet.role" (merge (dict "kind" "Role" "name" "rabbet-provisioner-dns" "role" "rabbet-provisioner-dns" "namespace" "kube-system") $self) }}
  # Nodes are told the address of the cluster's DNS.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kube-dns]
    verbs: [get]
{{- end }}
