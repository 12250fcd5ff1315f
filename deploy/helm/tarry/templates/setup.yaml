{{- $name := include "tarry.name" (list $ "setup") -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- include "tarry.component" (list $ "setup") | nindent 4 }}
  annotations:
    # If it fails, Helm leaves the running services as they are.
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 2
  template:
    {{- include "tarry.pod" (dict "root" $ "component" "setup" "name" $name "own" .Values.setup) | nindent 4 }}
