"""Job -> findings."""
