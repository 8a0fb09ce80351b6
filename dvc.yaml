# A stage depends on its script, its data, the parameter code, and the folders and top-level modules
# that these import. tests/test_stage_deps.py names any that are missing.
stages:
  download:
    matrix: &datasets
      dataset: ${run.datasets}
    cmd: python -m stages.download ${item.dataset}
    deps:
      - stages/download.py
      - data/sample
      - data/own
      - stages/params.py
      - research/params.py
      - research/data
      - srlood/files
      - srlood/ood/model/settings.py
      - srlood/atomic.py
      - srlood/errors.py
      - srlood/settings.py
      - srlood/splits.py
      - srlood/text.py
    params:
      - datasets.${item.dataset}
      - run.download
      - run.logs
    outs:
      - data/texts/${item.dataset}

  checksum:
    cmd: python -m stages.checksum
    deps:
      - stages/checksum.py
      - models/own
      - stages/params.py
      - research/params.py
      - srlood/ood/model/settings.py
      - srlood/errors.py
      - srlood/settings.py
    params:
      - annotate.archive
      - run.methods
      - run.train.encoder
    outs:
      - data/checksums

  annotate:
    matrix: *datasets
    cmd: python -m stages.annotate ${item.dataset}
    deps:
      - stages/annotate.py
      - data/texts/${item.dataset}
      - data/checksums
      - stages/params.py
      - research/params.py
      - research/roles
      - srlood/files
      - srlood/nn
      - srlood/ood/model
      - srlood/roles
      - srlood/atomic.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/text.py
    params:
      - annotate
      # These decide how much of a text the model reads.
      - run.train.encoder
      - run.train.max_length
      - run.train.ignore_spelling
    outs:
      - data/roles/${item.dataset}

  train:
    matrix: &runs
      dataset: ${run.datasets}
      method: ${run.methods}
      seed: ${run.seeds}
    cmd: python -m stages.train ${item.dataset}-${item.method.name}-${item.seed}
    deps:
      - stages/train.py
      - data/texts/${item.dataset}/train.parquet
      - data/texts/${item.dataset}/validation.parquet
      - data/roles/${item.dataset}/${item.method.name}.txt
      - data/checksums/encoder.txt
      - stages/params.py
      - research/params.py
      - srlood/nn
      - srlood/ood/model
      - srlood/roles
      - srlood/atomic.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/splits.py
      - srlood/text.py
    params:
      - run.train
      - run.mask_default
      - ${item.method.mask_key}
    outs:
      - models/${item.dataset}-${item.method.name}-${item.seed}/classifier

  extract:
    matrix: *runs
    cmd: python -m stages.extract ${item.dataset}-${item.method.name}-${item.seed}
    deps:
      - stages/extract.py
      - data/texts/${item.dataset}
      - data/roles/${item.dataset}
      - models/${item.dataset}-${item.method.name}-${item.seed}/classifier
      - stages/params.py
      - research/params.py
      - srlood/nn
      - srlood/ood/model
      - srlood/roles
      - srlood/atomic.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/text.py
    outs:
      - data/features/${item.dataset}-${item.method.name}-${item.seed}

  fit:
    matrix: *runs
    cmd: python -m stages.fit ${item.dataset}-${item.method.name}-${item.seed}
    deps:
      - stages/fit.py
      - data/texts/${item.dataset}/train.parquet
      - data/texts/${item.dataset}/validation.parquet
      - data/features/${item.dataset}-${item.method.name}-${item.seed}/names.safetensors
      - data/features/${item.dataset}-${item.method.name}-${item.seed}/unknown.safetensors
      - data/features/${item.dataset}-${item.method.name}-${item.seed}/train.safetensors
      - data/features/${item.dataset}-${item.method.name}-${item.seed}/validation.safetensors
      - models/${item.dataset}-${item.method.name}-${item.seed}/classifier
      - stages/params.py
      - research/params.py
      - srlood/nn
      - srlood/ood/model
      - srlood/ood/scoring
      - srlood/roles
      - srlood/atomic.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/splits.py
      - srlood/text.py
    params:
      - fit
      - annotate.backend
    outs:
      - models/${item.dataset}-${item.method.name}-${item.seed}/scoring

  evaluate:
    matrix: *runs
    cmd: python -m stages.evaluate ${item.dataset}-${item.method.name}-${item.seed}
    deps:
      - stages/evaluate.py
      - data/texts/${item.dataset}
      - data/features/${item.dataset}-${item.method.name}-${item.seed}
      - models/${item.dataset}-${item.method.name}-${item.seed}/scoring
      - stages/params.py
      - research/params.py
      - research/reports
      - srlood/nn
      - srlood/ood/model
      - srlood/ood/scoring
      - srlood/roles
      - srlood/atomic.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/splits.py
      - srlood/text.py
      - stages/fit.py
    params:
      - fit
    outs:
      - data/results/${item.dataset}-${item.method.name}-${item.seed}.json

  traffic:
    matrix:
      dataset: ${run.logs}
    cmd: python -m stages.traffic ${item.dataset}
    deps:
      - stages/traffic.py
      - data/texts/${item.dataset}
      - data/checksums/encoder.txt
      - stages/params.py
      - research/params.py
      - research/data
      - research/reports
      - srlood/files
      - srlood/nn
      - srlood/ood/model
      - srlood/ood/scoring
      - srlood/roles
      - research/traffic.py
      - srlood/ood/fit_data.py
      - srlood/ood/logs.py
      - srlood/atomic.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/splits.py
      - srlood/text.py
    params:
      - datasets.${item.dataset}
      - fit
      - run.logs.${item.dataset}
      - run.seeds
      - run.train
    outs:
      - data/results/traffic/${item.dataset}.json

  report:
    cmd: python -m stages.report
    deps:
      - stages/report.py
      - data/results
      - stages/params.py
      - research/params.py
      - research/reports
      - srlood/ood/model/settings.py
      - srlood/atomic.py
      - srlood/errors.py
      - srlood/settings.py
    params:
      - run.datasets
      - run.logs
      - run.methods
      - run.seeds
    outs:
      - metrics/tables.md: {cache: false}
      - metrics/roc.csv: {cache: false}
      - metrics/scores.csv: {cache: false}
    metrics:
      - metrics/summary.json: {cache: false}

plots:
  - metrics/roc.csv:
      template: metrics/lines.json
      x: known_rejected
      y: ood_rejected
      title: ROC, in percent
  - metrics/scores.csv:
      template: metrics/lines.json
      x: score
      y: share
      title: Scores, in percent of each set
