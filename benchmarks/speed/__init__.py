"""How fast the service and the commands are, beside their peers. docs/speed.md has the results."""
