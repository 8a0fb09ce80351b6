import json
import shutil
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from conftest import make_encoder
from transformers import AutoConfig, AutoModel, ByT5Tokenizer, T5EncoderModel

from srlood import InputError
from srlood.nn import encoders
from srlood.nn.encoders import (
    GPU_ATTENTION,
    architecture_files,
    load_architecture,
    pretrained_encoder,
    pretrained_tokenizer,
)
from srlood.roles import weights

IDS = torch.arange(5, 21).view(2, 8)
MASK = torch.arange(8) < torch.tensor([[8], [5]])
T5 = {"d_model": 32, "d_ff": 32, "d_kv": 8, "num_layers": 1, "num_heads": 2}


@pytest.fixture
def other(encoder, tmp_path):
    """The tiny encoder's tokenizer, beside a model of another architecture."""

    def save(architecture, build=AutoModel.from_config, **sizes):
        folder = shutil.copytree(encoder, tmp_path / architecture)
        config = AutoConfig.for_model(architecture, vocab_size=1200, **sizes)
        build(config).save_pretrained(folder)
        return str(folder)

    return save


def test_a_decoder_is_refused_only_where_its_first_token_is_read(other, encoder):
    name = other("gpt2", n_embd=32, n_layer=2, n_head=2)
    pretrained_encoder(name)
    pretrained_encoder(encoder, first_token=True)
    with pytest.raises(InputError, match="from left to right"):
        pretrained_encoder(name, first_token=True)


@pytest.mark.parametrize(
    ("architecture", "options", "reason"),
    [
        ("t5", T5, "encoder-decoder"),
        ("t5", T5 | {"build": T5EncoderModel}, "encoder-decoder"),
        ("xlnet", {"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 32}, "padding mask"),
        ("longformer", {"hidden_size": 24, "num_hidden_layers": 1}, "attention window"),
        ("fnet", {"hidden_size": 32, "num_hidden_layers": 1}, "padding changes its states"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused(architecture, options, reason, other):
    name = other(architecture, **options)
    assert pretrained_tokenizer(name, 64).truncation["max_length"] == 64
    with pytest.raises(InputError, match=reason):
        pretrained_encoder(name)


def test_unusable_files_are_refused(encoder, tmp_path):
    shutil.copy(Path(encoder, "config.json"), tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="can't load the model"):
        pretrained_encoder(str(tmp_path))
    with pytest.raises(InputError, match="no vocabulary"):
        pretrained_tokenizer(str(tmp_path), 64)
    ByT5Tokenizer().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no fast tokenizer"):
        pretrained_tokenizer(str(tmp_path), 64)


def test_hub_kernels_stay_off_whatever_the_environment_or_the_config_says(
    encoder, tmp_path, monkeypatch
):
    monkeypatch.setenv("USE_HUB_KERNELS", "1")
    config = shutil.copytree(encoder, tmp_path / "encoder") / "config.json"
    asked = {"attn_implementation": "flash_attention_2"}
    config.write_text(json.dumps(json.loads(config.read_text()) | asked))
    model = pretrained_encoder(str(config.parent)).train()
    assert not model.use_kernels and model.config._attn_implementation == "eager"


@pytest.mark.parametrize("architecture", ["roberta", "bert", "distilbert"])
def test_attention_follows_the_device_and_never_reads_the_mask_back(architecture, tmp_path):
    name = make_encoder(tmp_path, architecture)
    fetched = pretrained_encoder(name)
    rebuilt, _ = load_architecture(architecture_files(fetched, pretrained_tokenizer(name, 16)))
    for model in (deepcopy(fetched), rebuilt):
        # The meta device holds no values, so reading one back raises an error.
        model.to("meta").train()(IDS.to("meta"), attention_mask=MASK.to("meta"))
        assert model.config._attn_implementation == GPU_ATTENTION
    rebuilt.to_empty(device="cpu").load_state_dict(fetched.state_dict())
    for name, buffer in fetched.named_buffers():
        rebuilt.get_buffer(name).copy_(buffer)
    states = [m.eval()(IDS, attention_mask=MASK).last_hidden_state for m in (fetched, rebuilt)]
    assert rebuilt.config._attn_implementation == "eager" and torch.equal(*states)


@pytest.mark.parametrize("is_decoder", [False, True])
def test_the_gpu_attention_equals_the_plain_one(is_decoder, encoder):
    plain, fused = (
        AutoModel.from_pretrained(encoder, attn_implementation=name, is_decoder=is_decoder)
        for name in ("eager", GPU_ATTENTION)
    )
    for mask in (MASK, torch.ones_like(MASK)):
        states = [m(IDS, attention_mask=mask).last_hidden_state for m in (plain, fused)]
        torch.testing.assert_close(*states, atol=1e-4, rtol=0)


def test_only_the_default_base_of_the_role_tagger_is_pinned(encoder, monkeypatch):
    fetch, revisions = encoders.fetch_pretrained, {}

    def spy(loader, name, **options):
        revisions.setdefault(name, set()).add(options["revision"])
        return fetch(loader, name, **options)

    monkeypatch.setattr(encoders, "fetch_pretrained", spy)
    for base in (weights.BASE_ENCODER, encoder):
        weights.base_encoder(base)
        weights.base_tokenizer(base)
    (commit,) = revisions[weights.BASE_ENCODER]
    assert len(commit) == 40 and revisions[encoder] == {None}
