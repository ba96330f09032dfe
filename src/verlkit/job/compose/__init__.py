"""Arguments -> Config, as Hydra would compose it.

Hydra builds the tree of defaults (once, then it is cached) and parses every override. Applying overrides and
resolving interpolations happen on plain dicts, which is ten times faster and lets every refusal be reported.
"""
