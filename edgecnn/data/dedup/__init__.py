"""Near-duplicate detection, in NumPy and Pillow alone, so that a board can run it too.

`search` is the entry point. Each photo gets `fingerprints`; `signature_search` and
`keypoint_search` propose pairs through `neighbours`; and `verify` checks each pair, by `pixels` or
by `alignment`.
"""
