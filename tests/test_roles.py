import numpy as np
import pandas as pd
import pytest
import torch
from conftest import make_encoder
from hypothesis import given, settings
from hypothesis import strategies as st

from research.roles.scores import gold_frames, span_scores
from research.roles.train import TaggerSettings, train_tagger
from srlood import RoleTagger
from srlood.deploy.roles import edges_graph, in_int8, words_graph
from srlood.nn.runtime import cpu_session
from srlood.nn.words import WordPieces
from srlood.ood.model.inputs import Inputs, classifier_tokenizer, with_roles
from srlood.ood.model.settings import ModelSettings
from srlood.roles.annotate import MAX_WORDS, ROLES, Frame, annotate, split_sentences
from srlood.roles.weights import SHIPPED


@pytest.fixture(scope="module")
def tagger():
    return RoleTagger.pretrained()


def phrases(row):
    return [[row["text"][start:end] for start, end in row[role]] for role in ROLES]


def test_the_shipped_tagger_finds_who_does_what(tagger):
    texts = ["😀 Hello! The chef cooked a meal.  My sister didn't eat the soup.", "Red apples"]
    first, second = map(phrases, tagger.tag(texts).to_dict("records"))
    assert first == [["The chef", "My sister"], ["cooked", "did", "eat"], ["a meal", "the soup"]]
    assert second == [[], [], []]
    assert SHIPPED.stat().st_size < 8_000_000


def test_roles_ignore_batch_mates_and_survive_saving(tagger, support):
    texts = support["text"][::10].tolist()
    alone = pd.concat([tagger.tag([text]) for text in texts], ignore_index=True)
    assert RoleTagger.from_files(tagger.to_files()).tag(texts).equals(alone)


def test_the_graphs_compute_what_the_network_does(tagger):
    network = tagger.network
    pieces = WordPieces(tagger.tokenizer, [["the", "chef", "cooked"], ["antelopes", "ran"]])
    ids, *_, firsts, mask = inputs = pieces.collate(np.arange(2))
    verbs, lengths = torch.tensor([2, 1]), np.array([3, 2], np.int32)
    with torch.no_grad():
        words = network(*inputs)
        states = network.head.beside_verbs(words, verbs)
        edges = network.head.edges(network.head.frames(words, mask, verbs))
    for graph, feed, wanted in [
        (words_graph, {"ids": ids[1:].numpy(), "firsts": firsts[1:].numpy()}, words[1:]),
        (edges_graph, {"states": states.numpy()}, edges),
    ]:
        rows = slice(-len(wanted), None)
        session = cpu_session(graph(network).SerializeToString())
        (found,) = session.run(None, feed | {"lengths": lengths[rows]})
        np.testing.assert_allclose(found[mask[rows]], wanted[mask[rows]], atol=1e-3)


def test_int8_keeps_the_spans(tagger, support):
    texts = [*support["text"], "", "Red apples", "\x00"]
    assert (in_int8(tagger).tag(texts) == tagger.tag(texts)).all(axis=1).mean() >= 0.99


def test_a_long_indent_is_not_tokenised_and_moves_no_role(tagger, encoder):
    tokenizer, text = classifier_tokenizer(ModelSettings(encoder=encoder)), "You sent my order"
    given, encode = [], tokenizer.encode

    class Watched:
        def __getattr__(self, name):
            return getattr(tokenizer, name)

        def encode(self, text):
            given.append(len(text))
            return encode(text)

    table = pd.DataFrame({"text": [text, " " * 100_000 + text]})
    roles = with_roles(table, Watched(), tagger.parse)
    batch = Inputs(Watched(), table["text"].tolist(), roles).collate(np.arange(2))
    assert max(given) < 25_000 and batch.roles[0].any(0).all()
    assert all((array[0] == array[1]).all() for array in batch)


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("Dr. Li can't pay $1,000.50. OK?", ["Dr. Li ca n't pay $ 1,000.50 .", "OK ?"]),
        ('He said "go." we went', ['He said " go . "', "we went"]),
        ("see a.com now\n\nbye<br />again", ["see a . com now", "bye", "again"]),
        ("it 's late . i do n't care", ["it 's late .", "i do n't care"]),
    ],
)
def test_sentences_and_words(text, sentences):
    assert [" ".join(text[a:b] for a, b in words) for words in split_sentences(text)] == sentences


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text() | st.text(" .?'\"\n)`aI1ﬁİ“\u200b", max_size=300))
def test_any_text_gets_ordered_spans_inside_it(tagger, encoder, text):
    tokenizer = classifier_tokenizer(ModelSettings(encoder=encoder))
    row = with_roles(pd.DataFrame({"text": [text]}), tokenizer, tagger.parse).iloc[0]
    sentences = split_sentences(text)
    assert all(0 < len(words) <= MAX_WORDS for words in sentences)
    assert "".join(text[a:b] for words in sentences for a, b in words) == "".join(text.split())
    for role in ROLES:
        edges = [0, *(edge for span in row[role] for edge in span), len(text)]
        assert edges == sorted(edges)


def test_a_role_is_the_union_over_verbs():
    frames = [Frame(1, (0, 1), (2, 5)), Frame(3, (0, 1), (4, 5))]
    roles = annotate(["I want to eat cake"], lambda sentences: [frames]).iloc[0]
    assert roles.tolist() == [[[0, 1]], [[2, 6], [10, 13]], [[7, 18]]]


def test_text_beyond_what_the_model_reads_is_never_parsed(encoder):
    tokenizer, words = classifier_tokenizer(ModelSettings(encoder=encoder, max_length=16)), []

    def parse(sentences):
        words.extend(word for sentence in sentences for word in sentence)
        return [[] for _ in sentences]

    with_roles(pd.DataFrame({"text": ["my order came. " * 5000]}), tokenizer, parse)
    assert 8 <= len(words) <= 14


def test_span_f1_needs_the_verb_and_both_ends():
    gold = [[Frame(1, (0, 1), (2, 4)), Frame(5, None, (6, 7))]]
    predicted = [[Frame(1, (0, 1), (2, 3)), Frame(4, None, (6, 7))]]
    expected = {"f1": 33.33, "verb_f1": 50, "arg0_f1": 100, "arg1_f1": 0}
    assert span_scores(predicted, gold) == expected


def test_trained_adapters_load_into_the_same_tagger(tmp_path):
    base = make_encoder(tmp_path / "base", "bert")
    sentences = [
        (["you", "sent", "my", "order"], [1], [["B-ARG0", "B-V", "B-ARG1", "I-ARG1"]]),
        (["my", "order", "was", "sent"], [3], [["B-ARG1", "I-ARG1", "O", "B-V"]]),
        (["thanks"], [], []),
    ]
    table = pd.DataFrame(sentences, columns=["words", "verbs", "tags"])
    table["pos"] = table["words"]
    ewt = pd.concat([table.assign(split="train")] * 8 + [table.assign(split="dev")])
    config = TaggerSettings(rank=2, epochs=6, batch_size=4, learning_rate=0.01)
    train_tagger(ewt, config, tmp_path / "tagger.safetensors", base)
    trained = RoleTagger.pretrained(tmp_path / "tagger.safetensors", base)
    assert trained.parse(table["words"].tolist()) == gold_frames(table)
    assert not any("lora" in name for name in trained.network.state_dict())
    assert all(torch.isfinite(weight).all() for weight in trained.network.parameters())
