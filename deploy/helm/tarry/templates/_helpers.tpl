{{/* The object name for (list $ part). Where it must be cut, a hash keeps it unique. */}}
{{- define "tarry.name" -}}
{{- $name := printf "%s-%s" (first .).Release.Name (last .) | replace "_" "-" -}}
{{- if gt (len $name) 54 -}}
{{- $name = printf "%s-%s" (trunc 47 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "tarry.release" -}}
app.kubernetes.io/name: tarry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The labels for (list $ component). */}}
{{- define "tarry.component" -}}
{{ include "tarry.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The labels of one Deployment's pods, or of the Job's. */}}
{{- define "tarry.selector" -}}
{{ include "tarry.component" (list .root .component) }}
tarry/workload: {{ .name | quote }}
{{- end }}

{{/* A pod template. `own` is the service's section of the values. */}}
{{- define "tarry.pod" -}}
{{- $values := .root.Values -}}
metadata:
  labels:
    {{- merge (include "tarry.selector" . | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  annotations: {{ toJson $values.podAnnotations }}
spec:
  serviceAccountName: {{ $values.serviceAccountName | default "default" | quote }}
  automountServiceAccountToken: false
  # Kubernetes' TARRY_* variables for Services would be read as settings.
  enableServiceLinks: false
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
  securityContext: {{ merge $restricted $values.podSecurityContext | toJson }}
  nodeSelector: {{ toJson $values.nodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
  affinity: {{ toJson $values.affinity }}
  volumes: {{ append $values.volumes (dict "name" "tmp" "emptyDir" dict) | toJson }}
  {{- if eq .component "setup" }}
  restartPolicy: Never
  {{- else }}
  terminationGracePeriodSeconds: {{ .grace }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "tarry.selector" . | nindent 10 }}
  {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ printf "%s:%s" $values.image.repository $values.image.tag | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: {{ prepend (.args | default list) .component | toJson }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      resources: {{ toJson .own.resources }}
      volumeMounts: {{ append $values.volumeMounts (dict "name" "tmp" "mountPath" "/tmp") | toJson }}
      envFrom:
        {{- range concat $values.secrets .own.secrets }}
        - secretRef: {name: {{ quote . }}}
        {{- end }}
      env:
        {{- $fixed := dict "TARRY_MONITOR__HOST" "0.0.0.0" "TARRY_MONITOR__PORT" "9464" }}
        {{- range $name, $value := merge $fixed (.env | default dict) $values.env }}
        - {name: {{ quote $name }}, value: {{ quote $value }}}
        {{- end }}
      {{- if ne .component "setup" }}
      ports:
        - {name: monitor, containerPort: 9464}
        {{- with .port }}
        - {name: http, containerPort: {{ . }}}
        {{- end }}
      startupProbe:
        httpGet: {path: /healthz, port: monitor}
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /healthz, port: monitor}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, port: monitor}
        periodSeconds: 5
        timeoutSeconds: 5
        {{- if eq .component "ingest" }}
        # Once ready it stays in service. Trouble in Kafka fails every pod's check at once, and
        # senders need its 503 with Retry-After, or its 200 for the partitions that still work.
        failureThreshold: 1000000
        {{- end }}
      {{- end }}
      {{- with .linger }}
      # Requests keep coming until every proxy has heard that this pod is leaving.
      lifecycle:
        preStop:
          exec: {command: [sleep, {{ quote . }}]}
      {{- end }}
{{- end }}

{{/* A Deployment with its disruption budget. */}}
{{- define "tarry.deployment" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  labels: {{- include "tarry.selector" . | nindent 4 }}
spec:
  {{- if not .autoscaled }}
  replicas: {{ .own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "tarry.selector" . | nindent 6 }}
  template: {{- include "tarry.pod" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels: {{- include "tarry.selector" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # An outage of Kafka makes every pod unready, and should not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tarry.selector" . | nindent 6 }}
{{- end }}
