"""How `Recommended` and `CrossFit` size, choose and check their networks."""
