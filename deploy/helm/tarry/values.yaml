# Your own image: Tarry's, with tarry.toml and the automations in /app.
image:
  repository: tarry
  tag: latest
  pullPolicy: Always
  pullSecrets: []

# Existing Secrets whose keys become environment variables in every pod. Between them and each
# service's own `secrets`, supply TARRY_KAFKA__BOOTSTRAP, TARRY_STORE__URL, the sources' secrets
# and CONSOLE_TOKEN.
secrets: [tarry]
# Plain variables for every pod, such as TARRY_KAFKA__PARTITIONS: "12".
env: {}
# For every pod, such as a Secret that holds Kafka's CA.
volumes: []
volumeMounts: []
# An existing ServiceAccount, for a cloud identity.
serviceAccountName: ""
# Set runAsUser to null where the platform assigns one.
podSecurityContext:
  runAsUser: 10001
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}

setup:
  secrets: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}

ingest:
  replicas: 2
  # Each process can use one core, and holds up to ingest.in_flight (256 MiB) of bodies.
  processes: 1
  # Seconds that a request may still take at shutdown: the longest window of any source.
  drain: 15
  secrets: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

delay:
  replicas: 2
  secrets: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}

worker:
  replicas: 2
  # Seconds that running handlers get at shutdown.
  drain: 20
  secrets: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # Needs KEDA, and a Prometheus that scrapes the ServiceMonitor. `replicas` is the minimum.
  autoscaling:
    enabled: false
    prometheusUrl: ""
    # Replicas beyond kafka.partitions would be idle.
    maxReplicas: 4
    # Events that are unread, or due and not started.
    lagPerReplica: 1000

# Automations that get a Deployment of their own, each with any overrides of `worker`:
#   create_label: {replicas: 4}
# The plain worker runs all the others.
dedicated: {}

console:
  replicas: 1
  secrets: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# Routes /hooks to ingest, and nothing else.
ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

# Both need the Prometheus Operator. `labels` are those that its selectors look for.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
