"""The run folder: its format, and how commands find, lock and change it.

`folder.Run` reads and writes a run. `records`, `exports`, `benchmarks`, `searches` and `sweeps`
define its JSON files. Stored runs must stay readable, so give every new field a default.
"""
