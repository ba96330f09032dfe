"""Facts about models, devices and software stacks: data files with their sources."""
