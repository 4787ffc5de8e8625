"""The joint sparse dictionary: along the slices, and in-plane as in its paper."""
