# The settings of paper.json and paper.md: `dvc exp run -S 'run=${small}'`, on one core of an AMD
# EPYC in bf16, with the built-in role tagger. Other settings are the defaults.
small: # the paper's matrix, cut down for a CPU
  datasets: [sst2, imdb, trec, 20ng]
  methods:
    - {name: ce, mask_key: no_mask}
    - {name: scl, mask_key: no_mask}
    - {name: margin, mask_key: no_mask}
    - {name: srl, mask_key: no_mask}
    - {name: srlood, mask_key: mask_prob}
  seeds: [0]
  mask_default: {sst2: 0.3, imdb: 0.3, trec: 0.5, 20ng: 0.5}
  download: {max_train: 2000, max_held_out: 500, max_ood: 200}
  train:
    encoder: sentence-transformers/all-MiniLM-L6-v2
    max_length: 64
    ignore_spelling: true
    frozen_share: 0.5
    encoder_dropout: false
    head_layers: 1
    epochs: 3
    batch_size: 32
    learning_rate: 2.0e-4
    head_learning_rate: 1.0e-3
