{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "rabbet.metadata" (dict "root" $ "component" "metrics" "name" "rabbet" "labels" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rabbet
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
{{- end }}
