"""How `Recommended` sizes, chooses and checks its model."""
