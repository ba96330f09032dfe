"""Job -> the same job in miniature, for the CPU platform."""
