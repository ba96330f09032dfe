"""The supervisor of a launch. It imports only the standard library and what verl installs, on Python 3.10 or later."""
