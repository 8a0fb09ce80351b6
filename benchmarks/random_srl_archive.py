"""Write an AllenNLP archive of a SrlBert with random weights: real work, meaningless roles.

    .venv-allennlp/bin/python -I benchmarks/random_srl_archive.py OUT.tar.gz --size tiny

Writing needs no network. Loading fetches bert-base-uncased's vocabulary, once.
"""

import argparse
import json
import tarfile
import tempfile
import warnings
from pathlib import Path

import torch
from allennlp.data import Vocabulary
from allennlp_models.structured_prediction import SrlBert

SIZES = {
    "tiny": {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
    },
    "base": {},  # BertConfig's defaults
}
# Fewer roles than OntoNotes has, which can only make decoding faster.
ROLES = ("V", "ARG0", "ARG1", "ARG2", "ARGM-TMP")


def write_archive(path: Path, size: str) -> None:
    torch.manual_seed(0)
    vocabulary = Vocabulary()
    tags = ["O", *(f"{edge}-{role}" for role in ROLES for edge in "BI")]
    vocabulary.add_tokens_to_namespace(tags, "labels")
    warnings.filterwarnings("ignore", "Initializing BertModel without pretrained weights")
    model = SrlBert(vocabulary, SIZES[size])
    config = {
        "dataset_reader": {"type": "srl", "bert_model_name": "bert-base-uncased"},
        "model": {"type": "srl_bert", "bert_model": SIZES[size]},
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(config))
        vocabulary.save_to_files(str(folder / "vocabulary"))
        torch.save(model.state_dict(), folder / "weights.th")
        with tarfile.open(path, "w:gz", compresslevel=0) as archive:  # noise doesn't compress
            for part in folder.iterdir():
                archive.add(part, part.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--size", choices=SIZES, default="tiny")
    options = parser.parse_args()
    write_archive(options.out, options.size)
