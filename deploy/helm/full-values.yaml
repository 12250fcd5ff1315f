# Every option of the chart in use. scripts/check-chart validates this file.
image:
  repository: registry.example.com/shop/automations
  tag: "1.4.0"
  pullPolicy: IfNotPresent
  pullSecrets: [registry]

# Each service gets only the secrets that it needs.
secrets: [kafka]
env:
  TARRY_KAFKA__PARTITIONS: "12"
  TARRY_KAFKA__SASL_MECHANISM: SCRAM-SHA-512
  TARRY_KAFKA__SSL_CA_LOCATION: /etc/kafka/ca.crt
volumes: [{name: kafka-ca, secret: {secretName: kafka-ca}}]
volumeMounts: [{name: kafka-ca, mountPath: /etc/kafka, readOnly: true}]
serviceAccountName: automations
podSecurityContext: {fsGroup: 10001}
podAnnotations: {example.com/team: fulfilment}
podLabels: {team: fulfilment}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Equal, value: webhooks, effect: NoSchedule}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]

setup: {secrets: [store]}
ingest:
  replicas: 3
  processes: 2
  drain: 30
  secrets: [sources]
  resources: {requests: {cpu: "2"}, limits: {memory: 2Gi}}
console: {secrets: [store, console]}
worker:
  drain: 60
  secrets: [store]
  autoscaling: {enabled: true, prometheusUrl: "http://prometheus-operated.monitoring:9090", maxReplicas: 12}
dedicated:
  create_label: {replicas: 3, secrets: [store, shipping-api]}
  book_refund: {replicas: 1, drain: 0, autoscaling: {enabled: false}}

ingress:
  enabled: true
  host: hooks.example.com
  className: nginx
  tlsSecret: hooks-tls
  annotations: {nginx.ingress.kubernetes.io/proxy-body-size: 25m}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
alerts: {enabled: true, labels: {release: prometheus}}
