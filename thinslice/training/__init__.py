"""Networks, examples, the training loop and export. Only this package imports torch at the top."""
