"""Inference backends. Each sees a PyMC model and knows nothing of networks."""
