"""What a user of each peer would write. Each module is also run as its service."""
