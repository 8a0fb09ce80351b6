"""A0, V and A1 as character spans, row for row with a data set's texts."""

import pandas as pd

from research.params import SPLITS, checksum
from research.roles.allennlp import PUBLISHED_ARCHIVE, AllenNLPParser
from srlood.atomic import write_text
from srlood.files.output import write_chunks
from srlood.ood.model.inputs import classifier_tokenizer, with_roles
from srlood.ood.model.settings import METHODS
from srlood.roles.annotate import SCHEMA, Parser
from stages.params import Params, roles_file, run_stage, texts_file, uses_roles


def write_roles(params: Params, dataset: str) -> None:
    from srlood.roles.tagger import RoleTagger  # here, since torch is slow to import

    parse: Parser
    if params.annotate.backend == "allennlp":
        parse = AllenNLPParser(params.annotate.archive or PUBLISHED_ARCHIVE)
    else:
        parse = RoleTagger.pretrained(device=params.run.train.device).parse
    tokenizer = classifier_tokenizer(params.run.train)
    for split in SPLITS:
        roles = with_roles(pd.read_parquet(texts_file(dataset, split)), tokenizer, parse)
        write_chunks([roles], roles_file(dataset, split), SCHEMA.remove(0))


def main(params: Params, dataset: str) -> None:
    if params.run.needs_roles:
        write_roles(params, dataset)
    # `train` depends on its own method's file, so roles that it doesn't read never retrain it.
    learnt = [roles_file(dataset, split) for split in ("train", "validation")]
    for method in METHODS:
        lines = [f"{checksum(file)}\n" for file in learnt] if uses_roles(method) else ["no roles\n"]
        write_text(learnt[0].with_name(f"{method}.txt"), "".join(lines))


if __name__ == "__main__":
    run_stage(main)
