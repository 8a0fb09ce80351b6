"""Classifiers that can say 'none of these'."""
