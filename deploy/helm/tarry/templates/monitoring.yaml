{{- if .Values.serviceMonitor.enabled }}
{{- range list "ingest" "delay" "worker" "console" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tarry.name" (list $ (printf "%s-metrics" .)) }}
  labels:
    {{- include "tarry.component" (list $ .) | nindent 4 }}
    tarry/job: tarry-{{ . }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "tarry.component" (list $ .) | nindent 4 }}
  ports:
    - {name: monitor, port: 9464, targetPort: monitor}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "tarry.name" (list $ "metrics") }}
  labels: {{ merge (include "tarry.release" $ | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  # The alert rules and the dashboard go by these job names.
  jobLabel: tarry/job
  selector:
    matchLabels: {{- include "tarry.release" $ | nindent 6 }}
    matchExpressions: [{key: tarry/job, operator: Exists}]
  endpoints:
    - {port: monitor, interval: 15s}
{{- end }}

{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "tarry.name" (list $ "alerts") }}
  labels: {{ merge (include "tarry.release" $ | fromYaml) .Values.alerts.labels | toJson }}
spec:
  {{- $rules := .Files.Get "alerts.yml" | fromYaml }}
  groups:
    {{- required "The chart's alerts.yml must link to deploy/prometheus/alerts.yml." $rules.groups | toYaml | nindent 4 }}
{{- end }}
