# Each stage lists the files that decide its result, so editing a scorer retrains nothing.
stages:
  download:
    matrix: &datasets
      dataset: ${run.datasets}
    cmd: python -m stages.download ${item.dataset}
    deps:
      - stages/download.py
      - data/sample
      - data/own
      - srlood/data/sources.csv
      - srlood/data/header.py
      - srlood/data/archives.py
      - srlood/data/benchmark.py
      - srlood/data/cells.py
      - srlood/data/corpora.py
      - srlood/data/spelling.py
      - srlood/data/splits.py
      - srlood/data/tables.py
    params:
      - datasets.${item.dataset}
      - run.download
    outs:
      - data/texts/${item.dataset}

  annotate:
    matrix: *datasets
    cmd: python -m stages.annotate ${item.dataset}
    deps:
      - stages/annotate.py
      - data/texts/${item.dataset}
      - srlood/batching.py
      - srlood/data/spelling.py
      - srlood/encoders.py
      - srlood/ood/classifier.py
      - srlood/ood/inputs.py
      - srlood/roles/allennlp.py
      - srlood/roles/allennlp_worker.py
      - srlood/roles/annotate.py
      - srlood/roles/frames.py
      - srlood/roles/network.py
      - srlood/roles/sentences.py
      - srlood/roles/tagger.py
      - srlood/roles/weights
      - srlood/words.py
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
      - data/roles/${item.dataset}/train.parquet
      - data/roles/${item.dataset}/validation.parquet
      - srlood/batching.py
      - srlood/contrast.py
      - srlood/data/cells.py
      - srlood/data/spelling.py
      - srlood/data/splits.py
      - srlood/encoders.py
      - srlood/hardware.py
      - srlood/ood/classifier.py
      - srlood/ood/extractor.py
      - srlood/ood/inputs.py
      - srlood/ood/losses.py
      - srlood/ood/model.py
      - srlood/ood/settings.py
      - srlood/ood/train.py
      - srlood/ood/twin.py
      - srlood/settings.py
      - srlood/training.py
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
      - srlood/batching.py
      - srlood/contrast.py
      - srlood/encoders.py
      - srlood/hardware.py
      - srlood/ood/classifier.py
      - srlood/ood/extractor.py
      - srlood/ood/features.py
      - srlood/ood/inputs.py
      - srlood/ood/model.py
      - srlood/ood/twin.py
    outs:
      - data/features/${item.dataset}-${item.method.name}-${item.seed}

  fit:
    matrix: *runs
    cmd: python -m stages.fit ${item.dataset}-${item.method.name}-${item.seed}
    deps:
      - stages/fit.py
      - data/texts/${item.dataset}/train.parquet
      - data/texts/${item.dataset}/validation.parquet
      - data/features/${item.dataset}-${item.method.name}-${item.seed}/train.safetensors
      - data/features/${item.dataset}-${item.method.name}-${item.seed}/validation.safetensors
      - srlood/data/spelling.py
      - srlood/data/splits.py
      - srlood/ood/calibration.py
      - srlood/ood/features.py
      - srlood/ood/fit_settings.py
      - srlood/ood/reference.py
      - srlood/ood/scorers.py
      - srlood/ood/scoring.py
      - srlood/roles/tagger.py
      - srlood/roles/weights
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
      - data/texts/${item.dataset}/train.parquet
      - data/texts/${item.dataset}/test.parquet
      - data/texts/${item.dataset}/ood.parquet
      - data/features/${item.dataset}-${item.method.name}-${item.seed}/test.safetensors
      - data/features/${item.dataset}-${item.method.name}-${item.seed}/ood.safetensors
      - models/${item.dataset}-${item.method.name}-${item.seed}/scoring
      - models/${item.dataset}-${item.method.name}-${item.seed}/classifier/manifest.json
      - srlood/data/splits.py
      - srlood/ood/calibration.py
      - srlood/ood/features.py
      - srlood/ood/habits.py
      - srlood/ood/metrics.py
      - srlood/ood/reference.py
      - srlood/ood/results.py
      - srlood/ood/scorers.py
      - srlood/ood/scoring.py
    outs:
      - data/results/${item.dataset}-${item.method.name}-${item.seed}.json

  report:
    cmd: python -m stages.report
    deps:
      - stages/report.py
      - data/results
      - srlood/reports/published.csv
      - srlood/reports/study.py
      - srlood/reports/tables.py
    params:
      - run.datasets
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
