"""The driver under every chain method, and the engines that run on it."""
