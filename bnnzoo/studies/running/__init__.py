"""Fitting and scoring the replicates of a study, on any number of workers."""
