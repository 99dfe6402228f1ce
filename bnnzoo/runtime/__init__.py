"""Seeds, errors, progress, workers and compile caches: what every other layer may use."""
