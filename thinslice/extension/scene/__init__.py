"""Conversion between MRML nodes and ThinSlice's types, and their display."""
