"""Comparison of several methods on one scan, with or without a ground truth."""
