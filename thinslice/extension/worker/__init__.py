"""The worker process and the inter-process communication with it."""
