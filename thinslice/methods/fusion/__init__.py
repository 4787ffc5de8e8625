"""Reconstruction of one thin-slice volume from several stacks. All arrays are in normalized intensity."""
