{{/* Every template here takes a dict with `root` (the chart's context) and `component`. */}}

{{- define "rabbet.selector" -}}
app.kubernetes.io/name: rabbet
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* Names are fixed, since a cluster runs one Rabbet. Optional: `name`, `clusterWide`, `labels`, `annotations`. */}}
{{- define "rabbet.metadata" -}}
metadata:
  name: {{ .name | default (print "rabbet-" .component) | quote }}
  {{- if not .clusterWide }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "rabbet.selector" . | nindent 4 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "rabbet.valuesKey" -}}
{{ eq .component "observer" | ternary "provisioner" .component }}
{{- end }}

{{- define "rabbet.account" -}}
{{ eq .component "provisioner" | ternary .root.Values.serviceAccount.name (print "rabbet-" .component) }}
{{- end }}

{{- define "rabbet.image" -}}
{{- $image := .root.Values.image }}
{{- $repository := required "set image.repository to where you pushed the image built from Rabbet's Dockerfile" $image.repository }}
{{- if $image.digest }}
{{- printf "%s@%s" $repository $image.digest | quote }}
{{- else }}
{{- printf "%s:%s" $repository ($image.tag | default .root.Chart.AppVersion) | quote }}
{{- end }}
{{- end }}

{{- define "rabbet.schedulerNames" -}}
{{- $names := .root.Values.settings.schedulerNames }}
{{- if .root.Values.scheduler.enabled }}
{{- $names = append $names .root.Values.scheduler.name }}
{{- end }}
{{- $names | uniq | join "," }}
{{- end }}

{{/* A PodDisruptionBudget, and a Deployment as far as its containers. */}}
{{- define "rabbet.workload" -}}
{{- $values := .root.Values }}
{{- $own := index $values (include "rabbet.valuesKey" .) }}
{{- $selector := include "rabbet.selector" . | fromYaml }}
{{- $isObserver := eq .component "observer" }}
{{- if and $values.podDisruptionBudget.enabled (not $isObserver) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "rabbet.metadata" . }}
spec:
  maxUnavailable: {{ $values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "rabbet.metadata" . }}
spec:
  {{- if $isObserver }}
  {{- /* It holds no Lease, so only one may run. */}}
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate:
      {{- /* The few nodes that Rabbet does not manage may have no free capacity, or no free host port, for one more pod. */}}
      maxUnavailable: 1
  {{- end }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (dict) $selector $values.podLabels | toYaml | nindent 8 }}
      {{- with merge (dict) (.podAnnotations | default dict) $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "rabbet.account" . | quote }}
      {{- /* Karpenter's service account, which may be reused, turns this off. */}}
      automountServiceAccountToken: true
      {{- /* A Service's variables, such as METRICS_PORT=tcp://..., would be read as settings. */}}
      enableServiceLinks: false
      {{- $fields := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- /* An observer must preempt nothing. */}}
      {{- range $field := $isObserver | ternary (rest $fields) $fields }}
      {{- with index $values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- merge (dict) . (dict "labelSelector" (dict "matchLabels" $selector)) | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- with $values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}

{{/* One of the programs. Also takes `env`, a dict of its settings; empty ones are left out. */}}
{{- define "rabbet.program" -}}
{{- $values := .root.Values }}
{{- $own := index $values (include "rabbet.valuesKey" .) }}
{{- $env := merge .env (dict "LOG_LEVEL" $values.logLevel "METRICS_PORT" $own.metricsPort "HEALTH_PROBE_PORT" $own.healthPort "SYSTEM_NAMESPACE" .root.Release.Namespace) }}
{{- $secrets := dict }}
{{- if $own.port }}
{{- $secret := printf "rabbet-%s-cert" .component }}
{{- $_ := set $env "HTTPS_PORT" $own.port }}
{{- if $values.certManager.enabled }}
{{- $_ := set $env "CERT_DIR" "/etc/rabbet/serving" }}
{{- $_ := set $secrets "serving" (print $secret "-managed") }}
{{- else }}
{{- $_ := set $env "CERT_SECRET" $secret }}
{{- $_ := set $env "CERT_HOSTS" (printf "rabbet-%s.%s.svc" .component .root.Release.Namespace) }}
{{- end }}
{{- end }}
{{- with $own.clientCASecret }}
{{- $_ := set $env "CLIENT_CA_FILE" "/etc/rabbet/client-ca/ca.crt" }}
{{- $_ := set $secrets "client-ca" . }}
{{- end }}
{{- range $own.env }}
{{- $_ := unset $env .name }}
{{- end }}
{{- include "rabbet.workload" . }}
      {{- with $own.dnsPolicy }}
      dnsPolicy: {{ . }}
      {{- end }}
      {{- if $own.hostNetwork }}
      hostNetwork: true
      {{- end }}
      containers:
        - name: {{ .component }}
          image: {{ include "rabbet.image" . }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          command: [rabbet-{{ .component }}]
          env:
            {{- range $name, $value := $env }}
            {{- if $value }}
            - {name: {{ $name }}, value: {{ $value | quote }}}
            {{- end }}
            {{- end }}
            {{- with $own.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- with $own.port }}
            - {name: https, containerPort: {{ . }}}
            {{- end }}
            - {name: metrics, containerPort: {{ $own.metricsPort }}}
            - {name: health, containerPort: {{ $own.healthPort }}}
          {{- if $own.port }}
          {{- /* Callers learn that a pod is going only after it has been told to stop, and would find the port closed. */}}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            {{- toYaml $values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $name, $_ := $secrets }}
            - {name: {{ $name }}, mountPath: /etc/rabbet/{{ $name }}, readOnly: true}
            {{- end }}
            {{- with $own.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- /* In memory, so that a serving key never reaches the node's disk. */}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
        {{- range $name, $secret := $secrets }}
        - {name: {{ $name }}, secret: {secretName: {{ $secret | quote }}}}
        {{- end }}
        {{- with $own.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "rabbet.metadata" . }}
spec:
  {{- with ($own.service).clusterIP }}
  clusterIP: {{ . | quote }}
  {{- end }}
  selector:
    {{- include "rabbet.selector" . | nindent 4 }}
  ports:
    {{- if $own.port }}
    - {name: https, port: 443, targetPort: https}
    {{- end }}
    - {name: metrics, port: 8080, targetPort: metrics}
{{- end }}

{{/* The value of SCHEDULER_CONFIG. */}}
{{- define "rabbet.defaultSpread" -}}
{{- with .Values.settings.schedulerConfig }}{{ ternary . (toJson .) (kindIs "string" .) }}{{ end }}
{{- end }}
