"""Simulated cohorts, whose outcomes under plans that were never given are known."""
