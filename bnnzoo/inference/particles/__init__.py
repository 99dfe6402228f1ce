"""Sequential Monte Carlo: draws from the prior, the moves, and the tempering."""
