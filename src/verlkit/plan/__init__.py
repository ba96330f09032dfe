"""Will a job fit, and with which layout? docs/plan.md gives the method."""
