"""Rules over a Job, a module for each topic. The checker imports every module here."""
