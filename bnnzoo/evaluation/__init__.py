"""Calibration, credible balls, scores, diagnostics and plots, on plain arrays."""
