"""Runs' figures, and the papers' tables."""
