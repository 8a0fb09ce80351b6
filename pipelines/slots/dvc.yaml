# dvc repro pipelines/slots/dvc.yaml
stages:
  download:
    matrix: &datasets
      dataset: ${run.datasets}
    wdir: ../..
    cmd: python -m pipelines.slots.download ${item.dataset}
    deps:
      - pipelines/slots/download.py
      - data/sample
      - data/own
      - srlood/data/bio.py
      - srlood/data/cells.py
      - srlood/data/conll.py
      - srlood/data/corpora.py
      - srlood/data/header.py
      - srlood/data/slot_corpora.py
      - srlood/data/slot_files.py
      - srlood/data/sources.csv
      - srlood/data/spelling.py
      - srlood/data/splits.py
      - srlood/data/tables.py
      - srlood/slots/splits.py
    params:
      - pipelines/slots/params.yaml:
          - datasets.${item.dataset}.source
    outs:
      - data/slots/texts/${item.dataset}

  vectors:
    wdir: ../..
    cmd: python -m pipelines.slots.vectors
    deps:
      - pipelines/slots/vectors.py
      - srlood/data/slot_corpora.py
      - srlood/data/sources.csv
    params:
      - pipelines/slots/params.yaml: [run.train.backbone]
    outs: [data/slots/vectors]

  prose:
    wdir: ../..
    cmd: python -m pipelines.slots.prose
    deps:
      - pipelines/slots/prose.py
      - data/sample
      - data/own
      - srlood/data/bio.py
      - srlood/data/cells.py
      - srlood/data/conll.py
      - srlood/data/corpora.py
      - srlood/data/slot_corpora.py
      - srlood/data/slot_files.py
      - srlood/data/sources.csv
    params:
      - pipelines/slots/params.yaml: [run.adapt]
    outs: [data/slots/prose.jsonl]

  adapt:
    wdir: ../..
    cmd: python -m pipelines.slots.adapt
    deps:
      - pipelines/slots/adapt.py
      - data/slots/prose.jsonl
      - srlood/batching.py
      - srlood/data/bio.py
      - srlood/hardware.py
      - srlood/settings.py
      - srlood/slots/adapt.py
      - srlood/slots/bart.py
      - srlood/training.py
    params:
      - pipelines/slots/params.yaml: [run.adapt]
    outs: [models/slots/infiller]

  infill:
    matrix: *datasets
    wdir: ../..
    cmd: python -m pipelines.slots.infill ${item.dataset}
    deps:
      - pipelines/slots/infill.py
      - data/slots/texts/${item.dataset}/train.jsonl
      - models/slots/infiller
      - srlood/batching.py
      - srlood/data/bio.py
      - srlood/hardware.py
      - srlood/settings.py
      - srlood/slots/adapt.py
      - srlood/slots/bart.py
      - srlood/slots/infill.py
      - srlood/slots/raw_text.py
      - srlood/training.py
    params:
      - pipelines/slots/params.yaml:
          - infill
          - datasets.${item.dataset}
    outs:
      - data/slots/fillings/${item.dataset}

  train:
    matrix: &runs
      dataset: ${run.datasets}
      run: ${run.runs}
    wdir: ../..
    cmd: python -m pipelines.slots.train ${item.dataset}-${item.run.method}-${item.run.seed}
    deps:
      - pipelines/slots/train.py
      - data/slots/texts/${item.dataset}/train.jsonl
      - data/slots/texts/${item.dataset}/validation.jsonl
      - data/slots/${item.run.reads}/${item.dataset}/train.jsonl
      - data/slots/vectors
      - srlood/batching.py
      - srlood/contrast.py
      - srlood/data/bio.py
      - srlood/encoders.py
      - srlood/hardware.py
      - srlood/settings.py
      - srlood/slots/backbones
      - srlood/slots/crf.py
      - srlood/slots/losses.py
      - srlood/slots/model.py
      - srlood/slots/noise.py
      - srlood/slots/raw_text.py
      - srlood/slots/scores.py
      - srlood/slots/settings.py
      - srlood/slots/splits.py
      - srlood/slots/train.py
      - srlood/slots/variants.py
      - srlood/training.py
      - srlood/words.py
    params:
      - pipelines/slots/params.yaml:
          - run.train
          - datasets.${item.dataset}
    outs:
      - models/slots/${item.dataset}-${item.run.method}-${item.run.seed}

  evaluate:
    matrix: *runs
    wdir: ../..
    cmd: python -m pipelines.slots.evaluate ${item.dataset}-${item.run.method}-${item.run.seed}
    deps:
      - pipelines/slots/evaluate.py
      - data/slots/texts/${item.dataset}
      - models/slots/${item.dataset}-${item.run.method}-${item.run.seed}
      - srlood/data/bio.py
      - srlood/slots/backbones
      - srlood/slots/crf.py
      - srlood/slots/metrics.py
      - srlood/slots/model.py
      - srlood/slots/noise.py
      - srlood/slots/raw_text.py
      - srlood/slots/scores.py
      - srlood/slots/tagger.py
      - srlood/words.py
    params:
      - pipelines/slots/params.yaml: [run.score_on]
    outs:
      - data/slots/results/${item.dataset}-${item.run.method}-${item.run.seed}.json

  report:
    wdir: ../..
    cmd: python -m pipelines.slots.report
    deps:
      - pipelines/slots/report.py
      - data/slots/results
      - srlood/reports/slots.py
      - srlood/reports/tables.py
    params:
      - pipelines/slots/params.yaml: [run.datasets, run.runs]
    outs:
      - metrics/slots.md: {cache: false}
    metrics:
      - metrics/slots.json: {cache: false}
