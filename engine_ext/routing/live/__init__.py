"""Experiments inside the engine: routing new cases, and learning in the background."""
