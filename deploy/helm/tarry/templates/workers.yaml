{{- $dedicated := keys .Values.dedicated | sortAlpha }}
{{- $others := list }}
{{- range $dedicated }}
{{- $others = concat $others (list "--except" .) }}
{{- end }}
{{- $workers := list (dict "part" "worker" "own" .Values.worker "args" $others
  "automations" (printf "automation!~%q" (join "|" $dedicated))) }}
{{- range $automation, $overrides := .Values.dedicated }}
{{- $workers = append $workers (dict "part" (printf "worker-%s" $automation | lower | trimAll "_-")
  "own" (mergeOverwrite (deepCopy $.Values.worker) $overrides) "args" (list "--only" $automation)
  "automations" (printf "automation=%q" $automation)) }}
{{- end }}

{{- range $workers }}
{{- $name := include "tarry.name" (list $ .part) }}
{{- $scaling := .own.autoscaling }}
{{- /* A worker needs up to 8 s after its drain, for the last writes. */}}
{{- include "tarry.deployment" (dict "root" $ "component" "worker" "name" $name "own" .own
  "args" .args "autoscaled" $scaling.enabled "grace" (add .own.drain 10)
  "env" (dict "TARRY_WORKER__DRAIN" (printf "%ds" (int .own.drain)))) }}
{{- if $scaling.enabled }}
{{- if not $.Values.serviceMonitor.enabled }}
{{- fail "Autoscaling reads the console's metrics. Set serviceMonitor.enabled too." }}
{{- end }}
{{- $ours := printf "{namespace=%q, service=%q, %s}" $.Release.Namespace
  (include "tarry.name" (list $ "console-metrics")) .automations }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}
  labels: {{- include "tarry.component" (list $ "worker") | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  # A waiting event is no lag, so with no worker it would never run.
  minReplicaCount: {{ max 1 .own.replicas }}
  maxReplicaCount: {{ max .own.replicas $scaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "Set worker.autoscaling.prometheusUrl." $scaling.prometheusUrl | quote }}
        threshold: {{ int $scaling.lagPerReplica | quote }}
        # More workers would not help an automation that is paused, or whose downstream is away.
        query: >-
          sum(max by (automation) (tarry_unread{{ $ours }} + tarry_queued{{ $ours }})
          unless on (automation) tarry_paused{{ $ours }} == 1
          unless on (automation) tarry_downstream_unavailable{{ $ours }} == 1)
          or vector(0)
{{- end }}
{{- end }}
