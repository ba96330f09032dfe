"""`check --deep`: a launch is handed to the config code of verl, vLLM and Megatron themselves."""
