# For docker-compose.yml. A service's name resolves to every one of its replicas.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tarry-ingest
    dns_sd_configs: [{names: [ingest], type: A, port: 9464, refresh_interval: 15s}]
  - job_name: tarry-delay
    dns_sd_configs: [{names: [delay], type: A, port: 9464, refresh_interval: 15s}]
  - job_name: tarry-worker
    dns_sd_configs: [{names: [worker], type: A, port: 9464, refresh_interval: 15s}]
  - job_name: tarry-console
    dns_sd_configs: [{names: [console], type: A, port: 9464, refresh_interval: 15s}]
