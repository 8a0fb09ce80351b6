"""Hugging Face encoders: fetched by name, or rebuilt from a saved folder with no network."""

import json
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel
from transformers.initialization import no_init_weights
from transformers.utils import logging as transformers_logging

from srlood.errors import InputError
from srlood.nn.device import speed_up_inference
from srlood.persistence import CONFIG, TOKENIZER

# For short texts on a CPU, plain attention trains faster than the fused kernel.
_OPTIONS: dict[str, Any] = {"dtype": torch.float32}
if not torch.cuda.is_available():
    _OPTIONS["attn_implementation"] = "eager"


def fetch_pretrained(loader: Any, name: str, **options: Any) -> Any:
    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()  # unused task heads are no news
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"can't load the model {name!r}: give a model's name on huggingface.co (its first "
            f"use needs a network) or a folder that holds one. {str(error).splitlines()[0]}"
        ) from error


def pretrained_encoder(name: str) -> PreTrainedModel:
    encoder: PreTrainedModel = fetch_pretrained(AutoModel, name, **_OPTIONS)
    if encoder.config.is_encoder_decoder:
        raise InputError(f"{name!r} is an encoder-decoder: choose an encoder, such as a BERT")
    speed_up_inference(encoder)
    return encoder


def pretrained_tokenizer(name: str, max_length: int) -> Tokenizer:
    """A tokenizer that pads nothing, and cuts at `max_length` or at the encoder's own limit."""
    wrapper = fetch_pretrained(AutoTokenizer, name)
    positions = getattr(
        fetch_pretrained(AutoConfig, name), "max_position_embeddings", max_length + 2
    )
    tokenizer: Tokenizer = wrapper.backend_tokenizer
    tokenizer.no_padding()
    # RoBERTa and MPNet keep two of their positions for themselves.
    tokenizer.enable_truncation(min(max_length, wrapper.model_max_length, positions - 2))
    return tokenizer


def architecture_files(encoder: PreTrainedModel, tokenizer: Tokenizer) -> dict[str, bytes]:
    config, vocabulary = encoder.config.to_json_string(), tokenizer.to_str(pretty=True)
    return {CONFIG: config.encode(), TOKENIZER: vocabulary.encode()}


def load_architecture(files: dict[str, bytes]) -> tuple[PreTrainedModel, Tokenizer]:
    """An encoder whose weights are still to be loaded, and its tokenizer."""
    with no_init_weights():
        config = AutoConfig.for_model(**json.loads(files[CONFIG]))
        encoder = AutoModel.from_config(config, **_OPTIONS)
    speed_up_inference(encoder)
    return encoder, Tokenizer.from_buffer(files[TOKENIZER])
