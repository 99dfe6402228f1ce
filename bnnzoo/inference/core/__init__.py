"""What the backends share: the compiled density, its geometry, the chain loop and the result."""
