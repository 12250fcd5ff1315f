"""Tarry and its peers on the same work. benchmarks/README.md gives the method."""
