"""Evaluation of methods on a cohort: metrics, lesion retention and paired statistical tests."""
