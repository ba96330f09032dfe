"""What megatron-core and mbridge need to run without CUDA and Transformer Engine."""
