"""Plots of arrays. Each takes `ax=` and returns the axes; without one it opens a pyplot figure."""
