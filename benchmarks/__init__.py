"""Measurements of speed and quality, with the peers in the same run."""
