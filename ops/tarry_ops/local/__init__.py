"""Servers on one machine: Apache Kafka and other processes as children of this one."""
