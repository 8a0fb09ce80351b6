"""CMDA's slot-level variants. Nothing here depends on the tagger, so they can be cached."""
