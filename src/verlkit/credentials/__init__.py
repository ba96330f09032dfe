"""The one definition of a secret in text. `sanitize` removes what it finds, and `check` never prints it."""
