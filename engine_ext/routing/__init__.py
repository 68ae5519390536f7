"""Experiments: which version gets a new case, and when one of them has won."""
