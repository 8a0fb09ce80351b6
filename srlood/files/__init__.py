"""Users' tables and training formats in, and results out."""
