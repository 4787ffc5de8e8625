"""Training and searching dictionaries. Nothing here needs torch."""
