"""Model compression methods: quantization, pruning, and what the two share."""
