"""A0, V and A1 as character spans, row for row with a data set's texts."""

import pandas as pd

from research.data.benchmark import SPLITS
from research.roles.allennlp import PUBLISHED_ARCHIVE, AllenNLPParser
from srlood.files.output import write_chunks
from srlood.ood.model.inputs import with_roles
from srlood.ood.model.torch_classifier import classifier_tokenizer
from srlood.roles.annotate import SCHEMA
from srlood.roles.frames import Parser
from srlood.roles.tagger import RoleTagger
from stages.params import Params, roles_file, run_stage, texts_file


def main(params: Params, dataset: str) -> None:
    parse: Parser
    if params.annotate.backend == "allennlp":
        parse = AllenNLPParser(params.annotate.archive or PUBLISHED_ARCHIVE)
    else:
        parse = RoleTagger.pretrained().parse
    tokenizer = classifier_tokenizer(params.run.train)
    for split in SPLITS:
        roles = with_roles(pd.read_parquet(texts_file(dataset, split)), tokenizer, parse)
        write_chunks([roles], roles_file(dataset, split), SCHEMA.remove(0))


if __name__ == "__main__":
    run_stage(main)
