"""verl plugins: each does nothing unless VERL_PLATFORM asks for it."""
