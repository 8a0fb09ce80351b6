# dvc repro pipelines/roles/dvc.yaml
stages:
  download:
    wdir: ../..
    cmd: python -m pipelines.roles.download
    deps:
      - pipelines/roles/download.py
      - srlood/data/archives.py
      - srlood/data/ewt.py
      - srlood/data/sources.csv
    outs: [data/ewt.parquet]
  train:
    wdir: ../..
    cmd: python -m pipelines.roles.train
    deps:
      - pipelines/roles/train.py
      - data/ewt.parquet
      - srlood/batching.py
      - srlood/data/bio.py
      - srlood/encoders.py
      - srlood/hardware.py
      - srlood/roles/frames.py
      - srlood/roles/network.py
      - srlood/roles/scores.py
      - srlood/roles/train.py
      - srlood/roles/weights/__init__.py
      - srlood/settings.py
      - srlood/training.py
      - srlood/words.py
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
      - srlood/data/bio.py
      - srlood/roles/frames.py
      - srlood/roles/network.py
      - srlood/roles/scores.py
      - srlood/roles/tagger.py
      - srlood/roles/weights/__init__.py
      - srlood/words.py
    metrics:
      - metrics/roles.json: {cache: false}
