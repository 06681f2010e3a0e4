{{- /* Templates rather than crds/, which Helm never upgrades. `definitions` links to deploy/crds. */}}
{{- if and .Values.crds.install (not .Values.observe) }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- /* Deleting a CRD deletes every NodeClaim, and with them the nodes. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- /* Cluster Autoscaler or Karpenter may have installed these, and Helm refuses to take over what it did not install. */}}
{{- $shared := dict }}
{{- if or (eq $crd.spec.group "autoscaling.x-k8s.io") (eq $crd.spec.names.kind "NodeOverlay") }}
{{- $shared = lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- end }}
{{- if or (not $shared) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $shared) $.Release.Name) }}
---
{{ merge $crd (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
{{- else }}
{{- fail "the chart's definitions/ is empty: it must link to deploy/crds, or set crds.install=false" }}
{{- end }}
{{- end }}
