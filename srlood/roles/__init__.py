"""Semantic roles: who (A0) does (V) what (A1)."""
