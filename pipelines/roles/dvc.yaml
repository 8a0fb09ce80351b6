# dvc repro pipelines/roles/dvc.yaml
stages:
  download:
    wdir: ../..
    cmd: python -m pipelines.roles.download
    deps:
      - pipelines/roles/download.py
      - research/data
      - srlood/atomic.py
      - srlood/errors.py
    outs: [data/ewt.parquet]
  train:
    wdir: ../..
    cmd: python -m pipelines.roles.train
    deps:
      - pipelines/roles/train.py
      - data/ewt.parquet
      - research/roles
      - srlood/nn
      - srlood/roles
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/text.py
    params:
      - pipelines/roles/params.yaml: [train]
    outs: [models/tagger.safetensors]
  evaluate:
    wdir: ../..
    cmd: python -m pipelines.roles.evaluate
    deps:
      - pipelines/roles/evaluate.py
      - data/ewt.parquet
      - models/tagger.safetensors
      - research/roles
      - srlood/nn
      - srlood/roles
      - srlood/atomic.py
      - srlood/bio.py
      - srlood/errors.py
      - srlood/persistence.py
      - srlood/settings.py
      - srlood/text.py
    metrics:
      - metrics/roles.json: {cache: false}
