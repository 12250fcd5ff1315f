"""Moving off a synchronous handler: its recording, its history, and shadow runs."""
