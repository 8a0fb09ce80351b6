train:
  rank: 48 # the largest that keeps the shipped file under 8 MB
  epochs: 8
  batch_size: 32
  learning_rate: 1.5e-3 # of the adapters
  head_learning_rate: 2.0e-3
  seed: 0
