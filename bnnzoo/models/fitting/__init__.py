"""From checked rows to a PyMC model, and from that to a target for a backend."""
