"""Inference steps that the learned methods share: tiling, self-ensemble, residual prediction and data consistency."""
