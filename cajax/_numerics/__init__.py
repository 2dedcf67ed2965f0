"""Arithmetic that knows nothing of bandits."""
