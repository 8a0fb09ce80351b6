"""Sentences a second on a CPU: the built-in role tagger against AllenNLP's predictor.

    make allennlp && python -m benchmarks.roles_speed

AllenNLP's model has BERT-base's size and random weights. Its work is that of a trained one, since
spaCy picks the verbs. It is timed as its predictor works, and as our back end batches it by
length. No start-up counts. Without AllenNLP's environment, only the built-in tagger is timed.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from time import perf_counter

import pandas as pd

from research.data.ewt import load_ewt
from research.roles.allennlp import PYTHON, AllenNLPParser
from research.roles.scores import gold_frames, span_scores
from srlood.errors import InputError, plain_messages
from srlood.roles.annotate import Parser

MIN_SECONDS = 3  # a fast back end repeats its pass until the timing is steady


def load_tagger() -> Parser:
    from srlood.roles.tagger import RoleTagger  # here, so that importing torch counts as start-up

    return RoleTagger.pretrained().parse


def load_int8_tagger() -> Parser:
    from srlood.deploy.roles import in_int8
    from srlood.roles.tagger import RoleTagger

    return in_int8(RoleTagger.pretrained(device="cpu")).parse


def compare_spans(test: pd.DataFrame) -> None:
    exact, int8 = (load()(test["words"].tolist()) for load in (load_tagger, load_int8_tagger))
    same = sum(a == b for a, b in zip(exact, int8, strict=True))
    before, after = (span_scores(frames, gold_frames(test))["f1"] for frames in (exact, int8))
    print(f"in int8, {same} of {len(test)} sentences keep all spans; F1 {before} becomes {after}")


def measure(name: str, load: Callable[[], Parser], sentences: list[list[str]]) -> float:
    began = perf_counter()
    parse = load()
    parse([["The", "first", "call", "is", "slow", "."]])
    ready = perf_counter()
    passes = 0
    while perf_counter() - ready < MIN_SECONDS:
        verbs = sum(map(len, parse(sentences)))
        passes += 1
    speed = passes * len(sentences) / (perf_counter() - ready)
    print(f"{name:18}{speed:8.1f} sentences/s   {verbs} verbs   start-up {ready - began:.1f} s")
    return speed


def one_at_a_time(parse: Parser) -> Parser:
    """As AllenNLP's own `predict_tokenized` works: only one sentence's verbs share a batch."""
    return lambda sentences: [parse([sentence])[0] for sentence in sentences]


def measure_allennlp(sentences: list[list[str]]) -> dict[str, float]:
    builder = Path(__file__).with_name("random_srl_archive.py")
    with tempfile.TemporaryDirectory() as folder:
        archive = f"{folder}/base.tar.gz"
        subprocess.run([PYTHON, "-I", "-W", "ignore", builder, archive, "--size=base"], check=True)
        loaders = {
            "allennlp": lambda: one_at_a_time(AllenNLPParser(archive)),
            "allennlp, batched": lambda: AllenNLPParser(archive),
        }
        return {name: measure(name, load, sentences) for name, load in loaders.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sentences", type=int, default=200)
    count = parser.parse_args().sentences
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # that environment's torch has no GPU support

    test = load_ewt().query("split == 'test'")
    if not 0 < count <= len(test):
        raise InputError(f"--sentences must be from 1 to {len(test)}")
    sentences = test["words"].sample(count, random_state=0).tolist()  # from all five genres
    words = sum(map(len, sentences))
    print(f"{count} EWT test sentences, {words} words, {os.cpu_count()} CPU cores")
    ours = {"tagger": load_tagger, "tagger in int8": load_int8_tagger}
    speeds = {name: measure(name, load, sentences) for name, load in ours.items()}
    peers = measure_allennlp(sentences) if PYTHON.is_file() else {"tagger": speeds["tagger"]}
    for name, peer in product(speeds, peers):
        if name != peer:
            print(f"the {name} is {speeds[name] / peers[peer]:.1f} times as fast as {peer}")
    compare_spans(test)


if __name__ == "__main__":
    with plain_messages():
        main()
