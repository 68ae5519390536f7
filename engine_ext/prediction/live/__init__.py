"""Prediction inside the engine: stored models, scoring in the step, live quality, retraining."""
