# Each test has series that must raise its alert, beside near misses that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: ack p99 is judged against each sender's own window, across replicas
    interval: 1m
    input_series:
      # Between 1.5 and 2.5 s: 2% of slack's requests, 2% of shop's and 0.5% of zoom's.
      - {series: 'tarry_ack_seconds_bucket{source="slack", instance="a", le="1.5"}', values: 0+48x20}
      - {series: 'tarry_ack_seconds_bucket{source="slack", instance="a", le="2.5"}', values: 0+50x20}
      - {series: 'tarry_ack_seconds_bucket{source="slack", instance="a", le="+Inf"}', values: 0+50x20}
      - {series: 'tarry_ack_seconds_bucket{source="slack", instance="b", le="1.5"}', values: 0+50x20}
      - {series: 'tarry_ack_seconds_bucket{source="slack", instance="b", le="2.5"}', values: 0+50x20}
      - {series: 'tarry_ack_seconds_bucket{source="slack", instance="b", le="+Inf"}', values: 0+50x20}
      - {series: 'tarry_ack_seconds_bucket{source="shop", le="1.5"}', values: 0+98x20}
      - {series: 'tarry_ack_seconds_bucket{source="shop", le="2.5"}', values: 0+100x20}
      - {series: 'tarry_ack_seconds_bucket{source="shop", le="+Inf"}', values: 0+100x20}
      - {series: 'tarry_ack_seconds_bucket{source="zoom", le="1.5"}', values: 0+199x20}
      - {series: 'tarry_ack_seconds_bucket{source="zoom", le="2.5"}', values: 0+200x20}
      - {series: 'tarry_ack_seconds_bucket{source="zoom", le="+Inf"}', values: 0+200x20}
      - {series: 'tarry_sender_window_seconds{source="slack", instance="a"}', values: 3+0x20}
      - {series: 'tarry_sender_window_seconds{source="slack", instance="b"}', values: 3+0x20}
      - {series: 'tarry_sender_window_seconds{source="shop"}', values: 10+0x20}
      - {series: 'tarry_sender_window_seconds{source="zoom"}', values: 3+0x20}
    alert_rule_test:
      - {alertname: TarryAckSlow, eval_time: 4m}
      - alertname: TarryAckSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, source: slack}
            exp_annotations:
              summary: Ack p99 for slack is over half of its sender's window.
              runbook: docs/monitoring.md#tarryackslow

  - name: lasting 503s count, but neither a blip nor a deferral does
    interval: 1m
    input_series:
      - {series: 'tarry_requests_total{source="shop", outcome="unavailable", reason="kafka_away"}', values: 0+5x10}
      - {series: 'tarry_requests_total{source="blip", outcome="unavailable", reason="kafka_slow"}', values: 0+0x4 9+0x5}
      - {series: 'tarry_requests_total{source="leanix", outcome="deferred"}', values: 0+5x10}
    alert_rule_test:
      - alertname: TarryEventsNotKept
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, source: shop, reason: kafka_away}
            exp_annotations:
              summary: Ingest answers shop with 503 (kafka_away).
              runbook: docs/monitoring.md#tarryeventsnotkept

  - name: a source that refuses everything, busy or quiet
    interval: 1m
    input_series:
      # Its secret changes after half an hour.
      - {series: 'tarry_requests_total{source="busy", outcome="accepted"}', values: 0+9x30 270+0x220}
      - {series: 'tarry_requests_total{source="busy", outcome="rejected", reason="mismatch"}', values: 0+0x30 9+9x220}
      - {series: 'tarry_requests_total{source="quiet", outcome="accepted"}', values: 7+0x250}
      - {series: 'tarry_requests_total{source="quiet", outcome="rejected", reason="mismatch"}', values: 1+0x60 2+0x60 3+0x60 4+0x70}
      # These only have strangers at the door.
      - {series: 'tarry_requests_total{source="probed", outcome="accepted"}', values: 0+1x250}
      - {series: 'tarry_requests_total{source="probed", outcome="rejected", reason="missing"}', values: 0+9x250}
      - {series: 'tarry_requests_total{source="crawled", outcome="rejected", reason="method"}', values: 0+9x250}
      - {series: 'tarry_requests_total{outcome="rejected", reason="unknown_source"}', values: 0+9x250}
    alert_rule_test:
      - {alertname: TarrySourceRefusing, eval_time: 35m}
      - alertname: TarrySourceRefusing
        eval_time: 45m
        exp_alerts:
          - &busy
            exp_labels: {severity: warning, source: busy}
            exp_annotations:
              summary: Every recent request to busy was refused.
              runbook: docs/monitoring.md#tarrysourcerefusing
      - alertname: TarrySourceRefusing
        eval_time: 4h
        exp_alerts:
          - *busy
          - exp_labels: {severity: warning, source: quiet}
            exp_annotations:
              summary: Every recent request to quiet was refused.
              runbook: docs/monitoring.md#tarrysourcerefusing

  - name: an old queue alerts its owner, and a paused one does so only hours later
    interval: 1m
    input_series:
      - {series: 'tarry_queue_age_seconds{automation="ship", owner="fulfilment"}', values: 0+60x250}
      - {series: 'tarry_queue_age_seconds{automation="mail", owner="growth"}', values: 0+60x250}
      - {series: 'tarry_queue_age_seconds{automation="bill", owner="finance"}', values: 290+0x250}
      - {series: 'tarry_paused{automation="ship", owner="fulfilment"}', values: 0+0x250}
      - {series: 'tarry_paused{automation="mail", owner="growth"}', values: 1+0x250}
    alert_rule_test:
      - {alertname: TarryQueueOld, eval_time: 7m}
      - alertname: TarryQueueOld
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, automation: ship, owner: fulfilment}
            exp_annotations:
              summary: ship has an event that is 10m 0s overdue.
              runbook: docs/monitoring.md#tarryqueueold
      - {alertname: TarryLeftPaused, eval_time: 3h}
      - alertname: TarryLeftPaused
        eval_time: 4h5m
        exp_alerts:
          - exp_labels: {severity: warning, automation: mail, owner: growth}
            exp_annotations:
              summary: mail has been paused for hours.
              runbook: docs/monitoring.md#tarryleftpaused

  - name: dead letters alert once per owner, whatever the number of consoles
    interval: 1m
    input_series:
      - {series: 'tarry_dlq_depth{automation="ship", owner="fulfilment", instance="a"}', values: 3+0x5 0+0x5}
      - {series: 'tarry_dlq_depth{automation="ship", owner="fulfilment", instance="b"}', values: 3+0x5 0+0x5}
      - {series: 'tarry_dlq_depth{automation="mail", owner="growth", instance="a"}', values: 0+0x10}
      - {series: 'tarry_dlq_depth{instance="a"}', values: 1+0x5 0+0x5}
    alert_rule_test:
      - alertname: TarryDeadLetters
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, automation: ship, owner: fulfilment}
            exp_annotations:
              summary: The DLQ holds 3 for ship.
              runbook: docs/monitoring.md#tarrydeadletters
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The DLQ holds 1 for no automation.
              runbook: docs/monitoring.md#tarrydeadletters
      - {alertname: TarryDeadLetters, eval_time: 8m}

  - name: a downstream that stays away
    interval: 1m
    input_series:
      - {series: 'tarry_downstream_unavailable{automation="ship", owner="fulfilment"}', values: 1+0x10}
      - {series: 'tarry_downstream_unavailable{automation="mail", owner="growth"}', values: 0+0x3 1+0x6}
    alert_rule_test:
      - alertname: TarryDownstreamUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, automation: ship, owner: fulfilment}
            exp_annotations:
              summary: ship has paused itself, because what it calls is unavailable.
              runbook: docs/monitoring.md#tarrydownstreamunavailable

  - name: a service that is stuck or never ready, but not one that is starting
    interval: 1m
    input_series:
      - {series: 'tarry_live{job="tarry-worker", instance="a"}', values: 0+0x5}
      - {series: 'tarry_ready{job="tarry-worker", instance="a"}', values: 1+0x5}
      - {series: 'tarry_live{job="tarry-worker", instance="b"}', values: 1+0x5}
      - {series: 'tarry_ready{job="tarry-worker", instance="b"}', values: 0 0 1+0x3}
      - {series: 'tarry_live{job="tarry-ingest", instance="c"}', values: 1+0x5}
      - {series: 'tarry_ready{job="tarry-ingest", instance="c"}', values: 0+0x5}
    alert_rule_test:
      - alertname: TarryServiceStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: tarry-worker, instance: a}
            exp_annotations:
              summary: tarry-worker at a runs, but is stuck or not ready.
              runbook: docs/monitoring.md#tarryservicestalled
          - exp_labels: {severity: critical, job: tarry-ingest, instance: c}
            exp_annotations:
              summary: tarry-ingest at c runs, but is stuck or not ready.
              runbook: docs/monitoring.md#tarryservicestalled

  - name: a service with every replica down, or with no target left
    interval: 1m
    input_series:
      - {series: 'up{job="tarry-ingest", instance="a"}', values: 0+0x5}
      - {series: 'up{job="tarry-ingest", instance="b"}', values: 1+0x5}
      - {series: 'up{job="tarry-worker", instance="c"}', values: 0+0x5}
      - {series: 'up{job="tarry-console", instance="d"}', values: 1+0x5}
    alert_rule_test:
      - alertname: TarryServiceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: tarry-worker}
            exp_annotations:
              summary: No replica of tarry-worker answers.
              runbook: docs/monitoring.md#tarryservicedown
          - exp_labels: {severity: critical, job: tarry-delay}
            exp_annotations:
              summary: No replica of tarry-delay answers.
              runbook: docs/monitoring.md#tarryservicedown

  - name: no console can see the queues
    interval: 1m
    input_series:
      - {series: 'tarry_overview_up{instance="a"}', values: 0+0x10}
      - {series: 'tarry_overview_up{instance="b"}', values: 1+0x4 0+0x5}
    alert_rule_test:
      - {alertname: TarryQueuesUnseen, eval_time: 4m}
      - alertname: TarryQueuesUnseen
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The console cannot read the store or Kafka, so queue alerts may be missing.
              runbook: docs/monitoring.md#tarryqueuesunseen
