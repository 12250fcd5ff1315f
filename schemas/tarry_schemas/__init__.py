"""The Avro records that Tarry keeps in Kafka, and their codec."""

from tarry_schemas.codec import DEAD_LETTER, EVENT, Codec, DecodeError

__all__ = ["DEAD_LETTER", "EVENT", "Codec", "DecodeError"]
