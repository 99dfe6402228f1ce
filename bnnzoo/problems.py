"""Simulated problems with a known truth: the built-in ones by name, and your own from a function."""

from bnnzoo.studies.problems import Problem, from_function, get, names, realize

__all__ = ["Problem", "from_function", "get", "names", "realize"]
