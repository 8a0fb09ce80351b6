"""The pipelines that plain `dvc repro` skips, and experiments on several devices."""

from srlood.startup import collect_garbage_less_often

collect_garbage_less_often()
