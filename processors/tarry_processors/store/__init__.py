"""The store: PostgreSQL in production and SQLite for `tarry dev`, through one implementation."""
