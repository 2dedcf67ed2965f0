"""The state, for people."""
