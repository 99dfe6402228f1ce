"""What a `Posterior` computes from its draws."""
