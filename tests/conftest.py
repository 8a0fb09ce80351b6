import logging
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, PreTrainedTokenizerFast

from srlood import Detector
from srlood.cli import main

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data/sample"


def make_encoder(folder, architecture="roberta", **config):
    """A random encoder whose tokenizer, like RoBERTa's, sees case and spacing."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=["<s>", "<pad>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(pd.read_csv(SAMPLE / "support.csv")["text"].str.lower(), trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 64, "max_position_embeddings": 514, "pad_token_id": 1}
    sizes["initializer_range"] = 0.2  # or the first token would hardly depend on the text
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, vocab_size=1200, **sizes | config)
    AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def support():
    return pd.read_csv(SAMPLE / "support.csv")


@pytest.fixture(scope="session")
def far():
    return pd.read_csv(SAMPLE / "far.csv")["text"].tolist()


@pytest.fixture(scope="session")
def fit(encoder, support):
    def fit(table=support, validation=None, **settings):
        detector = Detector(**{"encoder": encoder, "epochs": 2} | settings)
        return detector.fit(table["text"], table["label"], validation)

    return fit


@pytest.fixture(scope="session")
def detector(fit):
    return fit()


@pytest.fixture(scope="session")
def saved(detector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    detector.save(folder)
    return folder


@pytest.fixture(scope="session")
def infiller(tmp_path_factory, encoder):
    """A random BART."""
    folder = tmp_path_factory.mktemp("infiller")
    marks = {"bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = PreTrainedTokenizerFast.from_pretrained(encoder, **marks)
    tokenizer.add_special_tokens({"mask_token": AddedToken("<mask>", lstrip=True)})
    tokenizer.save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 128}
    sizes = {f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in sizes.items()}
    config = AutoConfig.for_model(
        "bart", vocab_size=len(tokenizer), d_model=64, dropout=0.0, **sizes
    )
    torch.manual_seed(0)
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def srlood(monkeypatch, capfd):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["srlood", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        captured = capfd.readouterr()
        assert stop.value.code == status, captured.err
        return captured.err if status else captured.out

    log = logging.getLogger("srlood")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    return run


@pytest.fixture(scope="session")
def real(support):
    """The default detector, for what a random encoder can't show."""
    return Detector().fit(support["text"], support["label"])
