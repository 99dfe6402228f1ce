"""Keras networks, their training, and the features that they give."""
