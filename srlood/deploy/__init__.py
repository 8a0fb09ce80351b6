"""A fitted detector in production: exported, served, and run over many shards."""
