"""Puts the questions of `LogAnalysis` to a process's own history."""
