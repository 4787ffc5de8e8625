"""Simulates thick-slice scans of high-resolution anatomy: the examples of training and of test-time adaptation."""
