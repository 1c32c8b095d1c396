"""Hyperparameter sweeps: what to try, how trials rank, and how workers share them.

`worker` is one command's part in a sweep. It follows the `plan`, takes trials from the shared
`study`, and has the `runner` train each in a `trial_process`.
"""
