"""The network that tags words, and its training."""
