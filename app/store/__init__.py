"""What the service keeps, in SQLite or PostgreSQL. Nothing here imports torch."""
