"""Hugging Face encoders: fetched by name, or rebuilt from a saved folder with no network."""

import json
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoConfig,
    AutoModel,
    AutoTokenizer,
    PreTrainedModel,
)
from transformers.initialization import no_init_weights
from transformers.utils import logging as transformers_logging

from srlood.errors import InputError
from srlood.nn.device import speed_up_inference
from srlood.persistence import CONFIG, TOKENIZER

_OPTIONS: dict[str, Any] = {"dtype": torch.float32, "attn_implementation": "eager"}
GPU_ATTENTION = "sdpa_always_masked"


def _whole_mask(*args: Any, **options: Any) -> Any:
    """transformers asks if a batch has any padding at all, and the host waits for the answer."""
    options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    return AttentionMaskInterface()["sdpa"](*args, **options)


AttentionInterface.register(GPU_ATTENTION, AttentionInterface()["sdpa"])
AttentionMaskInterface.register(GPU_ATTENTION, _whole_mask)


def _choose_attention(encoder: Any, _: Any) -> None:
    """For short texts on a CPU, plain attention trains faster than the fused kernel."""
    wanted = "eager" if encoder.device.type == "cpu" else GPU_ATTENTION
    if encoder.config._attn_implementation != wanted:
        encoder.set_attn_implementation(wanted)


def _speed_up(encoder: PreTrainedModel) -> None:
    speed_up_inference(encoder)
    if encoder._supports_sdpa and encoder.is_backend_compatible():
        encoder.register_forward_pre_hook(_choose_attention)  # so it follows the encoder's moves


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def fetch_pretrained(loader: Any, name: str, **options: Any) -> Any:
    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()  # unused task heads are no news
    if loader not in (AutoConfig, AutoTokenizer):
        options["use_kernels"] = False  # or, on a GPU, it downloads code from the Hub and runs it
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # each architecture and file format fails in its own way
        raise InputError(
            f"can't load the model {name!r}: give a model's name on huggingface.co (its first "
            f"use needs a network) or a folder that holds one. {_first_line(error)}"
        ) from error


def pretrained_encoder(
    name: str, first_token: bool = False, revision: str | None = None
) -> PreTrainedModel:
    """`first_token` says that the first token's state will stand for the whole text."""
    encoder: PreTrainedModel = fetch_pretrained(AutoModel, name, revision=revision, **_OPTIONS)
    if problem := _why_unfit(encoder, first_token):
        raise InputError(
            f"can't use {name!r} ({encoder.config.model_type}) as the encoder: {problem}. "
            "Choose an encoder such as a BERT or a RoBERTa"
        )
    _speed_up(encoder)
    return encoder


@torch.no_grad()
def _why_unfit(encoder: PreTrainedModel, first_token: bool) -> str | None:
    """Tried on a batch, since a config doesn't tell how a model reads."""
    if encoder.config.is_encoder_decoder or hasattr(encoder, "decoder"):
        return "it is an encoder-decoder"
    if hasattr(encoder.config, "attention_window"):  # Longformer
        return "it pads every text to its attention window itself, so its layers can't be shared"
    # A text, the same with other padding, and another text that starts alike.
    ids = torch.tensor([[5, 6, 7, 8, 9, 9], [5, 6, 7, 8, 4, 4], [5, 9, 8, 4, 9, 9]])
    mask = (torch.arange(6) < 4).repeat(3, 1)
    try:
        output = encoder(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        states, width = output.last_hidden_state, encoder.config.hidden_size
        shapes = {layer.shape for layer in (states, *output.hidden_states[1:])}
    except Exception as error:
        return f"it doesn't run on token ids and a boolean padding mask ({_first_line(error)})"
    if shapes != {(*ids.shape, width)}:
        return "its layers don't each give one state of the same width for every token"
    text, repadded, other = states[:, :4]
    if not torch.allclose(text, repadded, rtol=1e-3, atol=1e-3):
        return "padding changes its states, so a text's result would depend on its batch"
    if first_token and torch.allclose(text[0], other[0], atol=1e-5):
        return (
            "it reads from left to right, so its first token, which this method classifies, sees "
            "nothing of the text (the method proto averages all tokens instead)"
        )
    return None


def pretrained_tokenizer(name: str, max_length: int, revision: str | None = None) -> Tokenizer:
    """A tokenizer that pads nothing, and cuts at `max_length` or at the encoder's own limit."""
    wrapper = fetch_pretrained(AutoTokenizer, name, revision=revision)
    tokenizer = getattr(wrapper, "backend_tokenizer", None)
    if not isinstance(tokenizer, Tokenizer):
        raise InputError(f"{name!r} has no fast tokenizer: choose a model with a tokenizer.json")
    if tokenizer.get_vocab_size() <= len(wrapper.all_special_tokens):
        raise InputError(f"{name!r} has no vocabulary: save its tokenizer beside its weights")
    config = fetch_pretrained(AutoConfig, name, revision=revision)
    limits = [max_length, wrapper.model_max_length]
    if (positions := getattr(config, "max_position_embeddings", None) or 0) > 0:  # else no limit
        limits.append(positions - 2)  # RoBERTa and MPNet keep two for themselves
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(limits))
    return tokenizer


def architecture_files(encoder: PreTrainedModel, tokenizer: Tokenizer) -> dict[str, bytes]:
    config, vocabulary = encoder.config.to_json_string(), tokenizer.to_str(pretty=True)
    return {CONFIG: config.encode(), TOKENIZER: vocabulary.encode()}


def load_architecture(files: dict[str, bytes]) -> tuple[PreTrainedModel, Tokenizer]:
    """An encoder whose weights are still to be loaded, and its tokenizer."""
    with no_init_weights():
        config = AutoConfig.for_model(**json.loads(files[CONFIG]))
        encoder = AutoModel.from_config(config, **_OPTIONS)
    _speed_up(encoder)
    return encoder, Tokenizer.from_buffer(files[TOKENIZER])
