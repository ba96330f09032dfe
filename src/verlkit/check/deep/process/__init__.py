"""The process that imports the libraries. Nothing else in `check` may import this package."""
