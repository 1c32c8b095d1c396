"""Int8 quantization: post-training (PTQ) and quantization-aware training (QAT)."""
