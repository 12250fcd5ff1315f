{{- $ingest := .Values.ingest }}
{{- $linger := 5 }}
{{- $services := list
  (dict "component" "ingest" "port" 8000 "linger" $linger "grace" (add $linger $ingest.drain 5)
    "env" (dict "TARRY_INGEST__HOST" "0.0.0.0" "TARRY_INGEST__PORT" 8000
      "TARRY_INGEST__PROCESSES" $ingest.processes))
  (dict "component" "delay" "grace" 30)
  (dict "component" "console" "port" 8001 "grace" 30
    "env" (dict "TARRY_CONSOLE__HOST" "0.0.0.0" "TARRY_CONSOLE__PORT" 8001
      "TARRY_CONSOLE__TOKEN_ENV" "CONSOLE_TOKEN" "TARRY_CONSOLE__TOKEN_FILE" ""))
}}
{{- range $services }}
{{- $name := include "tarry.name" (list $ .component) }}
{{- include "tarry.deployment" (merge (dict "root" $ "name" $name "own" (get $.Values .component)) .) }}
{{- if .port }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "tarry.component" (list $ .component) | nindent 4 }}
spec:
  selector: {{- include "tarry.component" (list $ .component) | nindent 4 }}
  ports:
    - {name: http, port: {{ .port }}, targetPort: http}
{{- end }}
{{- end }}
