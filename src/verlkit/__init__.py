"""Launch recipes for verl, and the tool that keeps them honest."""
