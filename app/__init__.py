"""The HTTP service and the commands that answer requests."""
