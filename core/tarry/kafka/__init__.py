"""Kafka clients, configured to keep Tarry's promises."""
