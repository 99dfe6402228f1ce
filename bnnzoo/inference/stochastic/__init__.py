"""Chains that follow noisy gradients, with no accept step."""
