"""Grids, orientation, resampling, the forward model, and the definitions of foreground and of thick slices."""
