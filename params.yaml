# `dvc repro` runs the block `run`. `dvc exp run -S 'run=${trec}'` copies a preset over it.
# Every setting is described in docs/settings.md.

mask_prob: null # for srlood; null takes run.mask_default, or else 0.3
no_mask: 0 # what the other methods watch instead, so that mask_prob doesn't retrain them

annotate:
  backend: builtin # or allennlp, after `make allennlp`
  archive: null # for allennlp; null is the published model

fit:
  scorer: kernel # the one that a run's detector decides by; the tables show them all
  reject_rate: 0.05

# A source is a public corpus or a table in data/own. See docs/pipeline.md to add yours.
datasets:
  support: {source: data/sample/support.csv, ood: [data/sample/near.csv, data/sample/far.csv]}
  sst2: {source: sst2, ood: [trec, 20ng, rte, mnli, wmt16, multi30k]}
  imdb: {source: imdb, ood: [trec, 20ng, rte, mnli, wmt16, multi30k]}
  trec: {source: trec, ood: [sst2, imdb, 20ng, rte, mnli, wmt16, multi30k]}
  20ng: {source: 20ng, ood: [sst2, imdb, trec, rte, mnli, wmt16, multi30k]}
  clinc150: {source: clinc150, ood: [clinc150_oos]}
  banking50: {source: banking50, ood: [banking27]}
  # CLINC150, with the 100 out-of-scope texts of its training set as unknown examples.
  clinc150_unknown: {source: clinc150, ood: [clinc150_oos], unknown: [clinc150_oos_train]}
  # k training texts of each class. `draw: 1` picks others. clinc37 is every fourth intent.
  banking_10shot: {source: banking50, ood: [banking27], shots: 10, draw: 0}
  banking_50shot: {source: banking50, ood: [banking27], shots: 50, draw: 0}
  clinc_10shot: {source: clinc113, ood: [clinc37], shots: 10, draw: 0}
  clinc_50shot: {source: clinc113, ood: [clinc37], shots: 50, draw: 0}
  # HINT3's chatbots. Choose settings on powerplay11, and keep sofmattress for reporting.
  sofmattress: {source: sofmattress, ood: [sofmattress_oos], live_traffic: true}
  powerplay11: {source: powerplay11, ood: [powerplay11_oos], live_traffic: true}
  # For choosing settings. These read no test text.
  banking_dev: {source: banking50, held_out_classes: 15}
  clinc_dev: {source: clinc150, held_out_classes: 40}
  trec_dev: {source: trec, held_out_classes: 0, ood: [sst2, clinc150, banking50]}
  sst2_dev: {source: sst2, held_out_classes: 0, ood: [trec, clinc150, banking50]}

run:
  datasets: [support]
  methods:
    - {name: ce, mask_key: no_mask}
    - {name: srlood, mask_key: mask_prob}
  seeds: [0]
  mask_default: {support: 0.3}
  logs: {}
  download: {}
  train:
    encoder: sentence-transformers/all-MiniLM-L6-v2
    max_length: 256
    ignore_spelling: true
    epochs: 10
    batch_size: 32

trec: # the real TREC benchmark, on a laptop
  datasets: [trec]
  methods:
    - {name: ce, mask_key: no_mask}
    - {name: srlood, mask_key: mask_prob}
  seeds: [0]
  mask_default: {trec: 0.5}
  logs: {}
  download: {max_ood: 500}
  train:
    encoder: sentence-transformers/all-MiniLM-L6-v2
    max_length: 64
    ignore_spelling: true
    frozen_share: 0
    epochs: 5
    batch_size: 32
    learning_rate: 5.0e-5
    head_learning_rate: 2.0e-4

intents: &intents # what `srlood fit` does, with and without tuning, on CLINC150 and BANKING 50/27
  datasets: [clinc150, clinc150_unknown, banking50]
  methods:
    - {name: instant, mask_key: no_mask}
    - {name: proto, mask_key: no_mask}
  seeds: [0, 1, 2]
  mask_default: {}
  logs: {}
  download: {}
  train:
    encoder: sentence-transformers/all-MiniLM-L6-v2
    max_length: 256
    ignore_spelling: true

shots: # the same from 10 and 50 texts of each class
  <<: *intents
  datasets: [banking_10shot, banking_50shot, clinc_10shot, clinc_50shot]

live: # the same on what customers typed
  <<: *intents
  datasets: [sofmattress, powerplay11]

traffic: # the instant model with and without a log. Each seed draws other shots and logs
  <<: *intents
  datasets: [banking_10shot, banking_50shot, clinc_10shot, clinc_50shot, sofmattress, powerplay11]
  methods: []
  logs:
    banking_10shot: &drawn [standard, small, skewed, few_unknown, no_unknown, other_unknown]
    banking_50shot: *drawn
    clinc_10shot: *drawn
    clinc_50shot: *drawn
    sofmattress: [unlabelled, labelled]
    powerplay11: [unlabelled, labelled]

holdout: # how the default method was chosen
  datasets: [banking_dev, clinc_dev]
  methods:
    - {name: proto, mask_key: no_mask}
    - {name: margin, mask_key: no_mask}
    - {name: srl, mask_key: no_mask}
    - {name: srlood, mask_key: mask_prob}
  seeds: [0]
  mask_default: {}
  logs: {}
  download: {max_train: 3000, max_held_out: 1000, max_ood: 1000}
  train:
    encoder: sentence-transformers/all-MiniLM-L6-v2
    max_length: 256
    ignore_spelling: true

small: &small # the paper's matrix, cut down for a CPU
  datasets: [sst2, trec, imdb, 20ng]
  methods:
    - {name: ce, mask_key: no_mask}
    - {name: scl, mask_key: no_mask}
    - {name: margin, mask_key: no_mask}
    - {name: srl, mask_key: no_mask}
    - {name: srlood, mask_key: mask_prob}
  seeds: [0]
  mask_default: {sst2: 0.3, imdb: 0.3, trec: 0.5, 20ng: 0.5}
  logs: {}
  download: {max_train: 2000, max_held_out: 500, max_ood: 200}
  train: &small_train
    encoder: distilbert/distilroberta-base
    max_length: 64
    ignore_spelling: false # the paper reads the corpora as they are
    frozen_share: 0.5
    encoder_dropout: false
    head_layers: 1
    epochs: 3
    batch_size: 32
    learning_rate: 5.0e-5
    head_learning_rate: 2.0e-4

ablation: # whether roles and masking help
  <<: *small
  datasets: [sst2, trec]
  methods:
    - {name: margin, mask_key: no_mask}
    - {name: srl, mask_key: no_mask}
    - {name: srlood, mask_key: mask_prob}
  seeds: [0, 1, 2]

spelling: # how much of the benchmark is spelling
  <<: *small
  datasets: [sst2, trec]
  methods:
    - {name: margin, mask_key: no_mask}
    - {name: srlood, mask_key: mask_prob}
  train: {<<: *small_train, ignore_spelling: true}

zeros: &zeros # a missing role as zeros
  <<: *small
  datasets: [sst2, trec]
  methods:
    - {name: srlood, mask_key: mask_prob}
  train: {<<: *small_train, missing_role: zeros}

masking: # the masking loss reaches the encoder
  <<: *zeros
  train: {<<: *small_train, masking_trains_encoder: true}

paper: # the paper's matrix and settings: 100 runs, for GPUs
  datasets: [sst2, imdb, trec, 20ng]
  methods:
    - {name: ce, mask_key: no_mask}
    - {name: scl, mask_key: no_mask}
    - {name: margin, mask_key: no_mask}
    - {name: srl, mask_key: no_mask}
    - {name: srlood, mask_key: mask_prob}
  seeds: [0, 1, 2, 3, 4]
  mask_default: {sst2: 0.3, imdb: 0.3, trec: 0.5, 20ng: 0.5}
  logs: {}
  download: {}
  train: &paper_train
    encoder: FacebookAI/roberta-large
    max_length: 256
    ignore_spelling: false # the paper reads the corpora as they are
    frozen_share: 0
    encoder_dropout: true
    head_layers: 3
    epochs: 10
    batch_size: 12
    learning_rate: 1.0e-5
    head_learning_rate: 1.0e-5
    max_grad_norm: null

base: # the paper's settings on all of TREC, with RoBERTa-base
  datasets: [trec]
  methods:
    - {name: srlood, mask_key: mask_prob}
  seeds: [0]
  mask_default: {trec: 0.5}
  logs: {}
  download: {max_ood: 200}
  train: {<<: *paper_train, encoder: FacebookAI/roberta-base}
