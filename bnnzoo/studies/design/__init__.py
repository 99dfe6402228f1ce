"""A study's design: its problems, methods and settings, and how it is identified."""
