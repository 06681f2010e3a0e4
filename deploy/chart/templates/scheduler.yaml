{{- define "rabbet.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: rabbet-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
profiles:
  - schedulerName: {{ .Values.scheduler.name | quote }}
    {{- with dig "podTopologySpread" "defaultConstraints" list (include "rabbet.defaultSpread" . | fromYaml) }}
    pluginConfig:
      - name: PodTopologySpread
        args: {defaultingType: List, defaultConstraints: {{ toJson . }}}
    {{- end }}
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: https://rabbet-extender.{{ .Release.Namespace }}.svc
    enableHTTPS: true
    tlsConfig:
      caFile: /etc/rabbet/ca/ca.crt
      {{- if .Values.scheduler.clientCertSecret }}
      certFile: /etc/rabbet/client/tls.crt
      keyFile: /etc/rabbet/client/tls.key
      {{- end }}
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: 1s
{{- end }}
{{- if and .Values.scheduler.enabled (not .Values.observe) }}
{{- $self := dict "root" $ "component" "scheduler" }}
{{- if and .Values.extender.clientCASecret (not .Values.scheduler.clientCertSecret) }}
{{- fail "with extender.clientCASecret the extender answers only callers with a certificate; set scheduler.clientCertSecret" }}
{{- end }}
{{- $config := include "rabbet.schedulerConfig" . }}
{{- $image := .Values.scheduler.image }}
{{- include "rabbet.workload" (merge (dict "podAnnotations" (dict "rabbet.sh/config-checksum" (sha256sum $config))) $self) }}
      containers:
        - name: scheduler
          image: {{ $image.repository }}:{{ $image.tag | default (regexFind `^v\d+\.\d+\.\d+` .Capabilities.KubeVersion.Version) }}
          command: [kube-scheduler, --config=/etc/rabbet/config/config.yaml]
          ports:
            - {name: health, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: health, scheme: HTTPS}
            initialDelaySeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: health, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.scheduler.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/rabbet/config, readOnly: true}
            - {name: ca, mountPath: /etc/rabbet/ca, readOnly: true}
            {{- if .Values.scheduler.clientCertSecret }}
            - {name: client, mountPath: /etc/rabbet/client, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.scheduler.clientCertSecret }}
        - {name: client, secret: {secretName: {{ . | quote }}}}
        {{- end }}
        - {name: config, configMap: {name: rabbet-scheduler}}
        # Naming the key leaves the private keys out, and holds the pod back until the CA has been issued.
        - name: ca
          secret:
            secretName: rabbet-extender-cert{{ if .Values.certManager.enabled }}-managed{{ end }}
            items: [{key: ca.crt, path: ca.crt}]
---
apiVersion: v1
kind: ConfigMap
{{ include "rabbet.metadata" $self }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "rabbet.metadata" $self }}
---
{{ include "rabbet.binding" (merge (dict "kind" "ClusterRole" "role" "system:kube-scheduler") $self) }}
---
{{ include "rabbet.binding" (merge (dict "kind" "ClusterRole" "role" "system:volume-scheduler" "name" "rabbet-scheduler-volumes") $self) }}
---
{{ include "rabbet.binding" (merge (dict "kind" "Role" "role" "extension-apiserver-authentication-reader" "name" "rabbet-scheduler-authentication" "namespace" "kube-system") $self) }}
---
{{ include "rabbet.role" (merge (dict "kind" "Role") $self) }}
  {{- include "rabbet.leaseRules" "rabbet-scheduler" | nindent 2 }}
{{- end }}
