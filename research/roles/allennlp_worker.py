"""The Python 3.10 half of the AllenNLP back end. It imports nothing of srlood.

Each line of JSON on standard input gets one on standard output: {"result": ...} or {"error": ...}.
The first names the archive. Each later one holds sentences, as lists of words, and its result has
a list of [verb's word number, BIO tags] for each sentence.
"""

import json
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

PIECES_PER_BATCH = 1024  # as for the built-in tagger: larger batches hold more padding


class Refusal(Exception):
    """A failure that the user can mend."""


def follow_relative_redirects() -> None:
    """Hugging Face's hub now redirects to bare paths, which transformers 4.20 takes for URLs."""
    import requests

    plain_head = requests.head

    def head(*args: Any, **options: Any) -> Any:
        response = plain_head(*args, **options)
        if response.is_redirect:
            response.headers["Location"] = urljoin(response.url, response.headers["Location"])
        return response

    requests.head = head


class Labeller:
    """What the predictor's `predict_tokenized` does, with many sentences to a batch."""

    def __init__(self, archive: str) -> None:
        try:
            # Not Predictor.from_path: it imports every AllenNLP model, one of which downloads
            # NLTK's data. And without spaCy's model, AllenNLP would try to download that.
            import en_core_web_sm  # noqa: F401
            from allennlp.common.util import get_spacy_model
            from allennlp.models.archival import load_archive
            from allennlp_models import structured_prediction
        except Exception as error:
            raise Refusal(
                f"AllenNLP's environment is incomplete ({first_line(error)}): "
                "delete it and run `make allennlp`"
            ) from error
        follow_relative_redirects()
        try:
            loaded = load_archive(archive)
            if not isinstance(loaded.model, structured_prediction.SrlBert):
                raise TypeError(f"it holds a {type(loaded.model).__name__}")
        except Exception as error:
            raise Refusal(
                f"can't load the AllenNLP archive {archive!r} ({first_line(error)}): give the path "
                "or URL of a SrlBert model's .tar.gz. Its first use needs a network, and an "
                "environment from `make allennlp`"
            ) from error
        self.predictor = structured_prediction.SemanticRoleLabelerPredictor.from_archive(loaded)
        self.spacy = get_spacy_model("en_core_web_sm")  # the predictor's own copy
        self.reader = loaded.validation_dataset_reader
        self.max_pieces = loaded.model.bert_model.config.max_position_embeddings - 2  # [CLS], [SEP]

    def label(self, sentences: list[list[str]]) -> list[list[tuple[int, list[str]]]]:
        from spacy.tokens import Doc

        docs = (Doc(self.spacy.vocab, [clean(word) for word in words]) for words in sentences)
        jobs = []
        for row, doc in enumerate(self.spacy.pipe(docs)):
            for start, end in self.stretches([token.text for token in doc]):
                for instance in self.predictor.tokens_to_instances(list(doc[start:end])):
                    verb = start + instance["metadata"]["verb_index"]
                    if doc[verb].tag_ != "MD":  # PropBank gives a modal no frame of its own
                        jobs.append((instance, row, verb, start, end))

        frames: list[list[tuple[int, list[str]]]] = [[] for _ in sentences]
        jobs.sort(key=lambda job: -len(job[0]["tokens"]))  # so that little time goes into padding
        while jobs:
            size = max(1, PIECES_PER_BATCH // len(jobs[0][0]["tokens"]))
            batch, jobs = jobs[:size], jobs[size:]
            found = self.predictor.predict_instances([job[0] for job in batch])["verbs"]
            for (_, row, verb, start, end), frame in zip(batch, found, strict=True):
                tags = ["O"] * len(sentences[row])
                tags[start:end] = frame["tags"]
                frames[row].append((verb, tags))
        return [sorted(verbs) for verbs in frames]

    def stretches(self, words: list[str]) -> Iterator[tuple[int, int]]:
        """[start, end) runs of words that fit into BERT, which raises an error on longer ones."""
        split = self.reader.bert_tokenizer.wordpiece_tokenizer.tokenize
        start = total = 0
        for number, word in enumerate(words):
            pieces = len(split(word.lower() if self.reader.lowercase_input else word))  # <= 100
            if total + pieces > self.max_pieces:
                yield start, number
                start, total = number, 0
            total += pieces
        yield start, len(words)


def clean(word: str) -> str:
    """spaCy refuses empty words and lone surrogates, and misses the verb in "it’s"."""
    return word.encode(errors="replace").decode().replace("’", "'") or "_"


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the parent's to report
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not pass for a reply
    try:
        labeller = Labeller(json.loads(sys.stdin.readline()))
    except Refusal as refusal:
        print(json.dumps({"error": str(refusal)}), file=replies, flush=True)
        return
    print(json.dumps({"result": None}), file=replies, flush=True)
    for line in sys.stdin:
        print(json.dumps({"result": labeller.label(json.loads(line))}), file=replies, flush=True)


if __name__ == "__main__":
    main()
