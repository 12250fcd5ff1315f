# Expects the scrape jobs tarry-ingest, tarry-delay, tarry-worker and tarry-console.
# After a change: promtool test rules alerts.test.yml
groups:
  - name: tarry-ingest
    rules:
      - alert: TarryAckSlow
        expr: |
          histogram_quantile(0.99, sum by (source, le) (rate(tarry_ack_seconds_bucket[5m])))
            > min by (source) (tarry_sender_window_seconds) / 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Ack p99 for {{ $labels.source }} is over half of its sender's window."
          runbook: docs/monitoring.md#tarryackslow

      - alert: TarryEventsNotKept
        expr: sum by (source, reason) (rate(tarry_requests_total{outcome="unavailable"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Ingest answers {{ $labels.source }} with 503 ({{ $labels.reason }})."
          runbook: docs/monitoring.md#tarryeventsnotkept

      # The short range notices a busy source soon, and the long one a quiet source at all.
      - alert: TarrySourceRefusing
        expr: |
          (
            sum by (source) (increase(tarry_requests_total{outcome=~"rejected|unparseable", reason!~"method|unknown_source"}[10m])) >= 3
            unless sum by (source) (increase(tarry_requests_total{outcome=~"accepted|deferred"}[10m])) > 0
          ) or (
            sum by (source) (increase(tarry_requests_total{outcome=~"rejected|unparseable", reason!~"method|unknown_source"}[6h])) >= 3
            unless sum by (source) (increase(tarry_requests_total{outcome=~"accepted|deferred"}[6h])) > 0
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Every recent request to {{ $labels.source }} was refused."
          runbook: docs/monitoring.md#tarrysourcerefusing

  - name: tarry-automations
    rules:
      - alert: TarryQueueOld
        expr: |
          max by (automation, owner) (tarry_queue_age_seconds) > 300
            unless on (automation) tarry_paused == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.automation }} has an event that is {{ $value | humanizeDuration }} overdue."
          runbook: docs/monitoring.md#tarryqueueold

      - alert: TarryDeadLetters
        expr: max by (automation, owner) (tarry_dlq_depth) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'The DLQ holds {{ $value }} for {{ or $labels.automation "no automation" }}.'
          runbook: docs/monitoring.md#tarrydeadletters

      - alert: TarryDownstreamUnavailable
        expr: max by (automation, owner) (tarry_downstream_unavailable) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.automation }} has paused itself, because what it calls is unavailable."
          runbook: docs/monitoring.md#tarrydownstreamunavailable

      - alert: TarryLeftPaused
        expr: max by (automation, owner) (tarry_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.automation }} has been paused for hours."
          runbook: docs/monitoring.md#tarryleftpaused

  - name: tarry-services
    rules:
      - alert: TarryServiceStalled
        expr: tarry_live == 0 or tarry_ready == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} runs, but is stuck or not ready."
          runbook: docs/monitoring.md#tarryservicestalled

      # Service discovery drops a target that has stopped, hence `absent`.
      - alert: TarryServiceDown
        expr: |
          max by (job) (up{job=~"tarry-(ingest|delay|worker|console)"}) == 0
            or absent(up{job="tarry-ingest"})
            or absent(up{job="tarry-delay"})
            or absent(up{job="tarry-worker"})
            or absent(up{job="tarry-console"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} answers."
          runbook: docs/monitoring.md#tarryservicedown

      - alert: TarryQueuesUnseen
        expr: max(tarry_overview_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The console cannot read the store or Kafka, so queue alerts may be missing."
          runbook: docs/monitoring.md#tarryqueuesunseen
