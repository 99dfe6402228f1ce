"""The proposals of `Metropolis`, one file each."""
