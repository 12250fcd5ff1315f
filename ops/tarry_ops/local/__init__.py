"""Running Tarry on one machine: Apache Kafka as a child process, and the `tarry dev` stack."""
