"""Public corpora: their download, their readers and the benchmarks made of them."""
