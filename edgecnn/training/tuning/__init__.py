"""Choices that the validation photos make before fine-tuning, through linear probes."""
