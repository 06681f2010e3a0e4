{{- /* Helm removes the programs' roles before they stop, so their own last sweep of scheduling gates is refused. */}}
{{- if and .Values.settings.steeringGates (not .Values.observe) }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $self := dict "root" $ "component" "ungate" "annotations" $hook }}
{{- $last := dict "root" $ "component" "ungate" "annotations" (merge (dict "helm.sh/hook-weight" "1") $hook) }}
apiVersion: v1
kind: ServiceAccount
{{ include "rabbet.metadata" $self }}
---
{{ include "rabbet.role" (merge (dict "kind" "ClusterRole") $self) }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
---
apiVersion: batch/v1
kind: Job
{{ include "rabbet.metadata" $last }}
spec:
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels:
        {{- include "rabbet.selector" $self | nindent 8 }}
    spec:
      restartPolicy: OnFailure
      serviceAccountName: rabbet-ungate
      {{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: ungate
          image: {{ include "rabbet.image" $self }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [rabbet, ungate]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
{{- end }}
