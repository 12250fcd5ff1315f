# The whole pipeline on one machine: `docker compose up`.
# Here it runs examples/demo. `tarry init --docker` writes it without the marked lines.  # demo

x-tarry: &tarry
  image: ${COMPOSE_PROJECT_NAME}-app
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local  # The default driver never rotates.
  volumes:
    - secrets:/secrets:ro
    - ./examples/demo:/app:ro  # demo
  env_file:
    - {path: .env, required: false}
  environment:
    TARRY_KAFKA__BOOTSTRAP: kafka:9092
    TARRY_STORE__URL: postgresql://tarry@postgres/tarry?passfile=/secrets/pgpass
    TARRY_INGEST__PORT: 8000
    TARRY_MONITOR__PORT: 9464
    TARRY_CONSOLE__HOST: 0.0.0.0
    TARRY_CONSOLE__PORT: 8001
    TARRY_CONSOLE__TOKEN_ENV: ""
    TARRY_CONSOLE__TOKEN_FILE: /secrets/console
    TARRY_SOURCES__SHOP__SECRET_ENV: "[]"  # demo
    TARRY_SOURCES__SHOP__SECRET_FILE: /secrets/shop  # demo

x-service: &service
  <<: *tarry
  restart: unless-stopped
  stop_grace_period: 30s  # worker.drain and 8 s must fit.
  depends_on:
    setup: {condition: service_completed_successfully}
  healthcheck:
    test:
      - CMD
      - python3
      - -Sc
      - from http.client import HTTPConnection as Open; c = Open("127.0.0.1", 9464);
        c.request("GET", "/readyz"); assert c.getresponse().status == 200
    interval: 10s
    timeout: 10s
    start_period: 2m

volumes:
  secrets:
  kafka:
  postgres:
  prometheus:  # demo
  grafana:  # demo

services:
  # Builds the image that the others run, and makes the secrets on the first start.
  secrets:
    image: ${COMPOSE_PROJECT_NAME}-app
    pull_policy: build
    build:
      context: .
      dockerfile: deploy/Dockerfile  # demo
    user: root
    network_mode: none
    volumes: ["secrets:/secrets"]
    working_dir: /secrets
    entrypoint:
      - sh
      - -euc
      - |
        umask 077
        random() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }
        keep() { [ -s $$1 ] || { echo "$$3" > new; chown $$2 new; sync new; mv new $$1; }; }
        keep postgres 0 "$$(random)"
        keep pgpass 10001 "*:*:*:tarry:$$(cat postgres)"
        keep console 10001 "$$(random)"
        keep shop 10001 "whsec_$$(random)"  # demo
        keep grafana 472 "$$(random)"  # demo

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    stop_grace_period: 30s
    logging: *logging
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 4
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      # The port opens once the broker serves. Kafka's own tools would start a JVM each time.
      test: [CMD, bash, -c, ": > /dev/tcp/127.0.0.1/9092"]
      interval: 3s
      start_period: 5m

  postgres:
    image: postgres:17
    restart: unless-stopped
    stop_grace_period: 30s
    logging: *logging
    command: [--max_connections=300]
    shm_size: 256m
    depends_on:
      secrets: {condition: service_completed_successfully}
    volumes: ["postgres:/var/lib/postgresql/data", "secrets:/secrets:ro"]
    environment:
      POSTGRES_USER: tarry
      POSTGRES_PASSWORD_FILE: /secrets/postgres
    healthcheck:
      # Over TCP, because the server that fills a new volume listens on a socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tarry]
      interval: 3s
      start_period: 5m

  setup:
    <<: *tarry
    command: [setup]
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  ingest:
    <<: *service
    command: [ingest]
    ports: ["${INGEST_PORT:-8000}:8000"]

  delay:
    <<: *service
    command: [delay]

  worker:
    <<: *service
    command: [worker]

  console:
    <<: *service
    command: [console]
    ports: ["127.0.0.1:${CONSOLE_PORT:-8001}:8001"]

  # From here on: `docker compose --profile monitoring up`.  # demo
  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    logging: *logging
    volumes: ["prometheus:/prometheus", "./deploy/prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.3.3
    restart: unless-stopped
    logging: *logging
    depends_on:
      secrets: {condition: service_completed_successfully}
    volumes:
      - grafana:/var/lib/grafana
      - secrets:/secrets:ro
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/var/lib/grafana/dashboards:ro
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
