"""The budget search: find the most accurate model within a latency or a file size.

`pipeline` runs the stages in order. `space` finds the architectures that fit, `ranking` scores them
with linear probes, `halving` trains the finalists, and `verification` measures the winner's file.
"""
