"""The append-only log of runs, on SQLite or PostgreSQL."""
