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
      - pipelines/slots/params.py
      - research/params.py
      - research/data
      - srlood/files
      - srlood/slots/settings.py
      - srlood/slots/splits.py
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/settings.py
      - srlood/splits.py
      - srlood/text.py
    params:
      - pipelines/slots/params.yaml:
          - datasets.${item.dataset}.source
    outs:
      - data/slots/texts/${item.dataset}

  checksum:
    wdir: ../..
    cmd: python -m pipelines.slots.checksum
    deps:
      - pipelines/slots/checksum.py
      - models/own
      - pipelines/slots/params.py
      - research/params.py
      - srlood/files
      - srlood/slots/settings.py
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/settings.py
      - srlood/text.py
    params:
      - pipelines/slots/params.yaml: [run.adapt, run.train]
    outs: [data/slots/checksums]

  vectors:
    wdir: ../..
    cmd: python -m pipelines.slots.vectors
    deps:
      - pipelines/slots/vectors.py
      - pipelines/slots/params.py
      - research/params.py
      - research/data
      - srlood/files
      - srlood/slots/settings.py
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/settings.py
      - srlood/splits.py
      - srlood/text.py
    params:
      - pipelines/slots/params.yaml: [run.train.backbone]
    outs: [data/slots/vectors]

  corpus:
    wdir: ../..
    cmd: python -m pipelines.slots.corpus
    deps:
      - pipelines/slots/corpus.py
      - data/sample
      - data/own
      - pipelines/slots/params.py
      - research/params.py
      - research/data
      - srlood/files
      - srlood/slots/settings.py
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/settings.py
      - srlood/splits.py
      - srlood/text.py
    params:
      - pipelines/slots/params.yaml: [run.adapt]
    outs: [data/slots/corpus.jsonl]

  adapt:
    wdir: ../..
    cmd: python -m pipelines.slots.adapt
    deps:
      - pipelines/slots/adapt.py
      - data/slots/corpus.jsonl
      - data/slots/checksums/bart.txt
      - pipelines/slots/params.py
      - research/params.py
      - srlood/files
      - srlood/nn
      - srlood/slots/infilling
      - srlood/slots/settings.py
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/text.py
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
      - pipelines/slots/params.py
      - research/params.py
      - srlood/files
      - srlood/nn
      - srlood/slots/infilling
      - srlood/slots/settings.py
      - srlood/slots/text.py
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/text.py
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
      - data/slots/checksums/encoder.txt
      - pipelines/slots/params.py
      - research/params.py
      - srlood/files
      - srlood/nn
      - srlood/slots/baselines
      - srlood/slots/decoding.py
      - srlood/slots/finder.py
      - srlood/slots/format1.py
      - srlood/slots/infilling
      - srlood/slots/model
      - srlood/slots/onnx_network.py
      - srlood/slots/settings.py
      - srlood/slots/splits.py
      - srlood/slots/text.py
      - srlood/slots/word_ids.py
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/text.py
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
      - pipelines/slots/params.py
      - research/params.py
      - srlood/files
      - srlood/nn
      - srlood/slots/baselines
      - srlood/slots/decoding.py
      - srlood/slots/evaluation.py
      - srlood/slots/finder.py
      - srlood/slots/format1.py
      - srlood/slots/infilling
      - srlood/slots/model
      - srlood/slots/onnx_network.py
      - srlood/slots/settings.py
      - srlood/slots/splits.py
      - srlood/slots/tagger.py
      - srlood/slots/text.py
      - srlood/slots/word_ids.py
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/evaluation.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/splits.py
      - srlood/text.py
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
      - pipelines/slots/params.py
      - research/params.py
      - research/reports
      - srlood/files
      - srlood/slots/settings.py
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/settings.py
      - srlood/text.py
    params:
      - pipelines/slots/params.yaml: [run.datasets, run.runs]
    outs:
      - metrics/slots.md: {cache: false}
    metrics:
      - metrics/slots.json: {cache: false}
