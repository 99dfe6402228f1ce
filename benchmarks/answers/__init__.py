"""Balls, contrasts and the selection of inputs, on known truths and beside their peers."""
