"""Repeated runs of each method at each budget, measured against a reference."""
