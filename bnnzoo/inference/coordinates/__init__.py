"""Changes of coordinates that make a network's posterior easier to sample. None changes the distribution."""
