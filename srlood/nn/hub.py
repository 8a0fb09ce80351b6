"""An encoder's files, and what it declares about its use. None of this needs torch."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

from srlood.errors import InputError

Pooling = Literal["mean", "cls", "max", "lasttoken"]
_POOLINGS: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "cls",
    "cls_token": "cls",
    "max": "max",
    "max_tokens": "max",
    "lasttoken": "lasttoken",
}
USUAL_LENGTH = 256


class Usage(NamedTuple):
    pooling: Pooling
    prefix: str
    max_length: int


def hub_file(name: str, file: str, revision: str | None = None) -> Path | None:
    """A file of a folder, or of a model on huggingface.co. One that is cached needs no network."""
    if Path(name).is_dir():
        return path if (path := Path(name, file)).is_file() else None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        if cached := try_to_load_from_cache(name, file, revision=revision):
            return Path(cached) if isinstance(cached, str) else None  # or known to be absent
        return Path(hf_hub_download(name, file, revision=revision))
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError):
        return None


def declared_usage(name: str) -> Usage:
    """From sentence-transformers' configuration files, where the encoder has them."""

    def read(file: str) -> Any:
        return json.loads(path.read_bytes()) if (path := hub_file(name, file)) else {}

    if not (modules := read("modules.json")):
        return Usage("mean", "", USUAL_LENGTH)
    folders = [module["path"] for module in modules if module["type"].endswith(".Pooling")]
    pooling = read(f"{folders[0]}/config.json") if folders else {}
    flags = [
        key.removeprefix("pooling_mode_")
        for key, is_set in pooling.items()
        if key.startswith("pooling_mode_") and is_set
    ]
    modes = pooling.get("pooling_mode") or flags or "mean"
    if (mode := modes if isinstance(modes, str) else " and ".join(modes)) not in _POOLINGS:
        raise InputError(f"{name!r} pools by {mode}, which srlood can't: choose another encoder")
    config = read("config_sentence_transformers.json")
    prompts, uses = config.get("prompts") or {}, ("classification", "Classification", "query")
    prefix = next(filter(None, map(prompts.get, (config.get("default_prompt_name"), *uses))), "")
    length = read("sentence_bert_config.json").get("max_seq_length") or USUAL_LENGTH
    return Usage(_POOLINGS[mode], prefix, length)
