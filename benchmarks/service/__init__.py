"""Long runs against a real server on loopback. docs/operations.md has their results."""
