"""Machine -> facts -> findings with remedies."""
