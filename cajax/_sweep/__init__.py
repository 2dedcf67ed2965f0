"""Sweeps: a grid of simulations that streams to disk and resumes."""
