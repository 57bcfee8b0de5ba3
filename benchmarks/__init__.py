"""Accuracy and speed beside peers. Each module is run with `python -m`."""
