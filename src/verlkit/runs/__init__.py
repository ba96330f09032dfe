"""From a log to a run, and from a run to its summary, plot, verdict or cause of failure."""
