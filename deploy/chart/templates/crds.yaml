{{- /* Templates rather than crds/, which Helm never upgrades. `definitions` links to deploy/crds. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- /* Deleting a CRD deletes every NodeClaim, and with them the nodes. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
---
{{ merge ($.Files.Get $path | fromYaml) (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- else }}
{{- fail "the chart's definitions/ is empty: it must link to deploy/crds, or set crds.install=false" }}
{{- end }}
{{- end }}
