"""Texts in: public corpora, users' tables and splits."""
