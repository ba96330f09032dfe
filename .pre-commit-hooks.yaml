- id: verlkit-check
  name: verlkit check
  description: Find what would break a verl launcher on the cluster.
  entry: verlkit check --only-launchers
  language: python
  types_or: [shell, bash]
