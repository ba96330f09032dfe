"""Evidence that is kept in the repository, and the tables generated from it."""
