"""`tarry console`: pages over `tarry_ops.operations` and `tarry_ops.vitals`."""
