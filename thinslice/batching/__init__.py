"""Batch processing of a directory tree or a BIDS data set.

The package is not named `batch`: importing it would shadow the library function `thinslice.batch`.
"""
