"""`Posterior`, and what it computes from its draws."""
