"""A release of verl, read from its files and never imported."""
