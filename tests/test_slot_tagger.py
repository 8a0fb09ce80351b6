import json
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from conftest import ROOT, SAMPLE
from seqeval.metrics import f1_score
from sklearn.metrics.pairwise import cosine_similarity

from pipelines.slots.download import split_validation
from srlood import InputError, SlotTagger
from srlood.bio import Example, Sentence, Slot
from srlood.deploy import quantise
from srlood.deploy import slots as slots_export
from srlood.deploy.slots import export_tagger
from srlood.files.examples import read_slot_examples
from srlood.files.slot_files import read_sentences, read_words_and_tags
from srlood.settings import TrainConfig
from srlood.slots.baselines.bilstm import WordVectors
from srlood.slots.baselines.love import train_imputer
from srlood.slots.infilling.bart import Bart, adapt, refill
from srlood.slots.model.backbones import Transformer
from srlood.slots.settings import METHODS, SlotSettings
from srlood.slots.text import as_learnt

TRAIN, TEST = SAMPLE / "slots/train.conll", SAMPLE / "slots/test.conll"
WORDS, TAGS = read_words_and_tags(TRAIN)
TEXT = "Order  Pad Thai from “Golden Lotus”!"


@pytest.fixture(scope="module")
def tagger(encoder):
    return SlotTagger(encoder=encoder, epochs=25, learning_rate=5e-3).fit(WORDS, TAGS)


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("vectors") / "vectors.txt", np.random.default_rng(0)
    words = sorted({word for sentence in WORDS for word in sentence})[5:] + ["null", '"', "pizzas"]
    path.write_text("".join(f"{w} {' '.join(map(str, rng.normal(size=16)))}\n" for w in words))
    return str(path)


def test_slots_point_into_the_raw_text(tagger):
    result = tagger.predict(pd.Series([TEXT, "", "?!", None], index=list("abcd")))
    assert result.index.tolist() == list("abcd") and result["slots"].tolist()[1:] == [[], [], []]
    slots = result["slots"]["a"]
    assert [(s["type"], s["text"]) for s in slots] == [
        ("dish", "Pad Thai"),
        ("restaurant", "Golden Lotus"),
    ]
    assert all(
        TEXT[s["start"] : s["end"]] == s["text"] and 0.5 < s["confidence"] <= 1 for s in slots
    )
    assert tagger.predict([]).columns.tolist() == ["text", "slots"]


def test_a_text_depends_on_neither_its_batch_nor_its_spelling(tagger):
    def confidences(texts):
        return [slot["confidence"] for slot in tagger.predict(texts)["slots"].iloc[-1]]

    alone = confidences([TEXT])
    for texts in (
        ["a " * 40, "hi", TEXT],
        ["a " * 300, TEXT],
        ["order pad thai from golden lotus"],
    ):
        assert confidences(texts) == pytest.approx(alone, abs=1e-4)


def test_a_long_text_is_tagged_to_its_end(tagger):
    words = ["add", "pad", "thai", "to", "my", "order"] * 50
    tags = tagger.tag([words])[0]
    assert len(tags) == len(words) and set(tags[-48:]) != {"O"}
    for start in (48, 96):  # each stretch is read with 8 words on both sides
        alone = tagger.tag([words[start - 8 : start + 56]])[0]
        assert tags[start + 2 : start + 46] == alone[10:54]


def test_a_last_mark_is_never_read(tagger):
    words = ["order", "pad", "thai", "from", "golden", "lotus"]
    assert tagger.tag([[*words, "?", "!"], ["."]]) == [tagger.tag([words])[0] + ["O", "O"], ["O"]]
    assert as_learnt([Example("a .", [Slot("x", 0, 1)])])[1] == [(["a"], ["B-x"])]


def values(found):
    return [[slot["text"] for slot in slots] for slots in found]


def test_values_keep_their_punctuation_and_end_at_a_comma(encoder):
    """The training sentences have no comma, and their values have brackets and full stops."""
    texts, slots, _ = read_slot_examples(ROOT / "tests/cases/punctuated-values.conll")
    tagger = SlotTagger(encoder=encoder, epochs=60, learning_rate=5e-3).fit_texts(texts, slots)
    expected = {
        "a pizza with ham, olives, onions": ["ham", "olives", "onions"],
        "add ham, bacon please": ["ham", "bacon"],
        "open https://example.org/a?id=7 now": ["https://example.org/a?id=7"],
        "print ${total} here": ["${total}"],
        "ring me on (415) 555-0123 today": ["(415) 555-0123"],
        "order from Pronto (Downtown) tonight": ["Pronto (Downtown)"],
        "order from Crust Inc.": ["Crust Inc."],
        "a pizza with ham.": ["ham"],
    }
    assert values(tagger.find(expected.keys())) == list(expected.values())


def test_a_comma_lies_inside_only_the_types_that_have_one(tagger):
    finder = replace(tagger.finder, network=Eager(tagger.finder, "dish"))
    assert values(finder.find(["rice, soup;tea"])) == [["rice", "soup", "tea"]]
    assert values(replace(finder, comma_types=["dish"]).find(["rice, soup"])) == [["rice, soup"]]


def test_a_value_closes_brackets_that_training_never_showed(tagger):
    finder = replace(tagger.finder, network=Eager(tagger.finder, "dish"))
    found = finder.find(["soup (hot)!", "[a] soup", "(soup)"])
    assert values(found) == [["soup (hot)"], ["[a] soup"], ["soup"]]


class Eager:
    """A network that takes a whole text for one slot."""

    device_type = "cpu"

    def __init__(self, finder, slot_type):
        self.transitions = np.zeros_like(finder.network.transitions)
        self.word = np.zeros(len(self.transitions), np.float32)
        self.word[2 * finder.types.index(slot_type) + 1 :][:2] = 5, 9

    def scores(self, sentences):
        return np.tile(self.word, (len(sentences), max(map(len, sentences)), 1))


@pytest.fixture(scope="module")
def with_intents(encoder):
    texts = ["fly to NYC", "fly to rome", "play rome", "hello", " ", "fly to oslo"]
    slots = [
        [{"type": "city", "start": 7, "end": 10}],
        [{"type": "city", "start": 6, "end": 11}],
        [{"type": "film", "start": 5, "end": 9}],
        [],
        [],
        None,
    ]
    tagger = SlotTagger(encoder=encoder, learning_rate=5e-3, head_learning_rate=0.02, epochs=40)
    return tagger.fit_texts(texts, slots, [1, 1, 2, 3, None, 4], {"nyc": "New York"})


def test_an_intent_rules_out_the_types_that_it_never_has(with_intents):
    def types(intent):
        return [slot["type"] for slot in with_intents.find(["play rome"], [intent])[0]]

    assert types(2) == types(None) == types("unheard of") == ["film"]
    assert "film" not in types("1") and types(3) == []


def test_a_text_that_isnt_marked_teaches_nothing(with_intents):
    assert values(with_intents.find(["fly to rome"], [4])) == [["rome"]]
    city = {"type": "city", "start": 7, "end": 11}
    scores = with_intents.evaluate_texts(["fly to oslo", "fly to rome"], [[city], None])
    assert (scores["sentences"], scores["training_sentences"]) == (1, 0)


def test_synonyms_give_every_slot_a_value_and_survive_saving(with_intents, tmp_path):
    with_intents.save(tmp_path / "model")
    loaded, texts = SlotTagger.load(tmp_path / "model"), ["fly to Nyc", "fly to Rome", "play rome"]
    found = loaded.find(texts, [1, 1, 3])
    assert [[slot["value"] for slot in slots] for slots in found] == [["New York"], ["Rome"], []]
    assert pa.array(found, loaded.column_type).to_pylist() == found


@pytest.mark.parametrize(
    ("slots", "options", "message"),
    [
        ([[("a", 0, 9)]], {}, "0 <= start < end <= 8"),
        ([[("a", 2, 2)]], {}, "0 <= start < end"),
        ([[("a", 0.5, 2)]], {}, "whole numbers"),
        ([[("a", 3, 4)]], {}, "is blank"),
        ([[("", 0, 3)]], {}, "must be a name"),
        ([[("a", 0, 8), ("b", 4, 8)]], {}, "text 1: the slots 'new york' .* overlap"),
        ([[]], {}, "no text has a slot"),
        ([[], []], {}, "1 texts but slots for 2"),
        ([[("a", 0, 3)]], {"intents": []}, "1 texts but 0 intents"),
        ([[("a", 0, 3)]], {"synonyms": {"NY": "a", "ny": "b"}}, "stands for both"),
    ],
)
def test_bad_spans_are_named(slots, options, message):
    spans = [[Slot(*slot)._asdict() for slot in row] for row in slots]
    with pytest.raises(InputError, match=message):
        SlotTagger().fit_texts(["new york"], spans, **options)


def test_an_export_gives_the_same_slots_without_torch(srlood, tagger, tmp_path):
    texts = [*map(" ".join, read_words_and_tags(TEST)[0]), TEXT, "", "add pad thai, " * 40]
    tagger.save(tmp_path / "model")
    srlood("slots", "export", tmp_path / "model", "--out", tmp_path / "export")
    program = (
        "import json, sys; sys.modules['torch'] = sys.modules['transformers'] = None; "
        "import pickle, srlood; tagger = srlood.SlotTagger.load(sys.argv[1]); "
        "json.dump(pickle.loads(pickle.dumps(tagger)).find(json.load(sys.stdin)), sys.stdout)"
    )
    command = [sys.executable, "-c", program, tmp_path / "export"]
    found = json.loads(subprocess.check_output(command, input=json.dumps(texts).encode()))
    expected = tagger.find(texts)
    assert list(map(len, found)) == list(map(len, expected))
    pd.testing.assert_frame_equal(*(pd.DataFrame(sum(f, [])) for f in (found, expected)), atol=1e-4)
    again = ["slots", "export", tmp_path / "export", "--out", tmp_path / "again"]
    assert "an export already" in srlood(*again, status=2)


def test_int8_is_kept_only_where_it_keeps_the_slots(tagger, monkeypatch):
    exact = slots_export._exact(tagger.finder)  # once, since tracing is slow
    monkeypatch.setattr(slots_export, "_exact", lambda _: exact)
    texts = list(map(" ".join, WORDS))

    def precision(exported):
        return exported.to_part().fields["precision"]

    small, unseen = export_tagger(tagger, texts), list(map(" ".join, read_words_and_tags(TEST)[0]))
    assert precision(small) == "int8" and precision(export_tagger(tagger, texts[:50])) == "fp32"
    ours, theirs = (values(each.find(unseen)) for each in (small, tagger))
    assert np.mean([a == b for a, b in zip(ours, theirs, strict=True)]) > 0.97
    assert ours == [values(small.find([text]))[0] for text in unseen]
    rounded = quantise.round_weights
    monkeypatch.setattr(quantise, "round_weights", lambda w, c: rounded(w[::-1], c))
    assert precision(export_tagger(tagger, texts)) == "fp32"


def test_the_papers_transformer_learns_and_survives_saving(encoder, tmp_path):
    options = {"backbone": "transformer", "method": "ovslot", "epsilon": 0.1, "learning_rate": 5e-3}
    SlotTagger(encoder=encoder, epochs=15, **options).fit(WORDS, TAGS).save(tmp_path / "model")
    scores = SlotTagger.load(tmp_path / "model").evaluate(WORDS, TAGS)
    assert scores["f1"] > 80 and scores["training_sentences"] == len(WORDS)
    with pytest.raises(InputError, match="default backbone"):
        export_tagger(SlotTagger.load(tmp_path / "model"))


def test_love_puts_a_misspelt_word_near_its_vector(encoder, vectors):
    """It draws a word to its synonym's vector too, so the word's own needn't be the nearest."""
    known = WordVectors.read(Path(vectors), Counter())
    imputer = train_imputer(known.words, known.table, known.learnt, SlotSettings(encoder=encoder))
    words = [word for word in known.words if len(word) > 6]

    def share_within(count, spellings):
        order = np.argsort(-cosine_similarity(imputer.impute(spellings), known.table))
        return (order[:, :count] == known.numbers(words)[:, None]).any(1).mean()

    assert len(known.words) > 200  # so chance gives 1% and 5%
    assert share_within(2, words) > 0.8
    assert share_within(10, [word[:-1] for word in words]) > 0.6


def test_typos_cost_the_default_less_than_plain_training(tagger):
    plain = SlotTagger(**tagger.settings.model_dump() | {"method": "crf"}).fit(WORDS, TAGS)
    ours, theirs = (t.evaluate(*read_words_and_tags(TEST)) for t in (tagger, plain))
    assert ours["f1_noise"] > theirs["f1_noise"] + 5


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_survives_saving(method, encoder, vectors, monkeypatch, tmp_path):
    # A random BART writes nothing usable, so here each sentence's variant is itself.
    monkeypatch.setattr(Bart, "load", lambda name, device: None)
    monkeypatch.setattr(
        "srlood.slots.infilling.bart.refill", lambda bart, sentences, types, **_: sentences
    )
    options = {"backbone": "bilstm", "vectors": vectors, "encoder": encoder, "epochs": 8}
    tagger = SlotTagger(method=method, head_learning_rate=0.02, **options).fit(WORDS, TAGS)
    assert f1_score(TAGS, tagger.tag(WORDS)) > 0.8
    tagger.save(tmp_path / "model")
    texts = [TEXT, "ordr pizzas from teh copper ketle"]
    pd.testing.assert_frame_equal(
        SlotTagger.load(tmp_path / "model").predict(texts), tagger.predict(texts)
    )


@pytest.mark.parametrize(
    ("archive", "kind"),
    [
        *(("version1/others.zip", kind) for kind in ("compact", "transformer", "bilstm", "love")),
        ("version2/slots.zip", "compact"),
    ],
)
def test_a_tagger_of_each_format_gives_its_slots_and_pickles(archive, kind, tmp_path):
    """Zipped, since a tagger's table of n-grams is 4 MB, mostly zeros here."""
    shutil.unpack_archive(ROOT / "tests/saved" / archive, tmp_path)
    expected = pd.read_json(tmp_path / f"{kind}.jsonl", lines=True)
    tagger = SlotTagger.load(tmp_path / kind)
    before, found = pickle.dumps(tagger), tagger.predict(expected["text"])
    slots = [pd.DataFrame(table["slots"].sum()) for table in (found, expected)]
    assert len(slots[1])
    pd.testing.assert_frame_equal(*slots, atol=1e-3)
    for copy in map(pickle.loads, (before, pickle.dumps(tagger))):
        assert copy.settings == tagger.settings
        pd.testing.assert_frame_equal(copy.predict(expected["text"]), found)


def test_an_unfitted_tagger_pickles():
    copy = pickle.loads(pickle.dumps(SlotTagger(epochs=3)))
    assert copy.settings.epochs == 3
    with pytest.raises(InputError, match="isn't fitted"):
        copy.predict(["a"])


def test_the_device_is_chosen_on_loading_and_never_saved(tagger, tmp_path):
    tagger.save(tmp_path / "first")
    loaded = SlotTagger.load(tmp_path / "first", device="cpu")
    assert loaded.settings.device == "cpu"
    loaded.save(tmp_path / "second")
    first, second = (
        (tmp_path / n / "slots/manifest.json").read_text() for n in ("first", "second")
    )
    assert first == second and "device" not in second
    with pytest.raises(InputError, match="abacus"):
        SlotTagger.load(tmp_path / "first", device="abacus")


def test_without_torch_the_extra_is_named(tagger, monkeypatch, tmp_path):
    tagger.save(tmp_path / "model")
    monkeypatch.setitem(sys.modules, "torch", None)
    for module in ("network", "training"):
        monkeypatch.delitem(sys.modules, f"srlood.slots.model.{module}")
    with pytest.raises(InputError, match=r"needs torch.*\[train\]"):
        SlotTagger.load(tmp_path / "model")
    with pytest.raises(InputError, match=r"needs torch.*\[train\]"):
        SlotTagger().fit(WORDS, TAGS)


def test_a_perturbed_word_moves_all_its_pieces_and_no_others(encoder):
    backbone = Transformer.untrained(SlotSettings(encoder=encoder), [])
    inputs = backbone.inputs([["my", "zqxj", "order"], ["zqxj"]])
    moved = backbone.spread(torch.tensor([[False, True, False], [True, False, False]]), inputs)
    for ids, flags in zip(inputs.ids, moved, strict=True):
        assert backbone.tokenizer.decode(ids[flags].tolist(), False) == " zqxj"


def test_the_infiller_learns_to_write_values_into_slots(infiller):
    rng, dishes = Random(0), [["soup"], ["fried", "rice"], ["cake"]]
    frame = Sentence(["order", "x", "please"], ["O", "B-dish", "O"])
    sentences = [frame.refilled(Slot("dish", 1, 2), rng.choice(dishes)) for _ in range(200)]
    model = Bart.load(infiller)
    adapt(model, sentences, TrainConfig(epochs=20, batch_size=16, learning_rate=5e-3))
    refilled = refill(model, [*sentences[:20], Sentence(["hi"], ["O"])], (), typed_examples=0)
    assert refilled.pop() == (["hi"], ["O"])
    assert all(
        (s.words[0], s.words[-1], s.tags[1]) == ("order", "please", "B-dish") for s in refilled
    )
    assert sum(sentence in sentences for sentence in refilled) > 15
    assert sum(new != old for new, old in zip(refilled, sentences, strict=False)) > 15


def test_a_typed_infiller_writes_values_of_the_slots_type(infiller):
    rng, values = Random(0), {"dish": ["soup", "cake"], "time": ["now", "later"]}
    sentences = [
        Sentence(["order", rng.choice(values[name]), "please"], ["O", f"B-{name}", "O"])
        for name in [*values] * 100  # the words around the slot say nothing of its type
    ]
    model = Bart.load(infiller)
    adapt(model, sentences, TrainConfig(epochs=30, batch_size=16, learning_rate=5e-3), typed=True)
    refilled = refill(model, sentences[:40], (), typed_examples=40)
    new = [new for new, old in zip(refilled, sentences, strict=False) if new != old]
    assert sum(s.words[1] in values[s.tags[1][2:]] for s in new) >= 0.9 * len(new) > 25


def test_held_out_sentences_have_no_copy_in_training_and_take_no_type_away():
    sentences = read_sentences(TRAIN) + [Sentence(["once"], ["B-rare"])]
    shouted = [Sentence([w.upper() for w in words], tags) for words, tags in sentences]
    training, held_out = split_validation(sentences + shouted, None, seed=0)
    texts = [{" ".join(s.words).lower() for s in part} for part in (training, held_out)]
    assert texts[1] and not texts[0] & texts[1] and "once" in texts[0]


def test_the_commands_match_python(srlood, encoder, tmp_path):
    model = tmp_path / "model"
    for _ in range(2):  # the second replaces the first
        assert (
            srlood("slots", "fit", TRAIN, "--out", model, "--encoder", encoder, "--epochs", 6) == ""
        )
    tagger, (words, tags) = (
        SlotTagger(encoder=encoder, epochs=6).fit(WORDS, TAGS),
        read_words_and_tags(TEST),
    )
    (tmp_path / "in.txt").write_text(f"{TEXT}\n\n")
    rows = list(
        map(json.loads, srlood("slots", "predict", model, tmp_path / "in.txt").splitlines())
    )
    assert rows == tagger.predict([TEXT, ""]).to_dict("records")
    srlood("slots", "predict", model, tmp_path / "in.txt", "--output", tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")["slots"].map(list).tolist() == [
        r["slots"] for r in rows
    ]
    scores = json.loads(srlood("slots", "evaluate", model, TEST, "--json", "--open-type", "dish"))
    assert scores["f1"] == pytest.approx(100 * f1_score(tags, tagger.tag(words)), abs=0.01)
    assert scores["f1_ov"] == scores["types"]["dish"]["f1"]
    assert scores == tagger.evaluate(words, tags, ["dish"]).to_dict()
    table = srlood("slots", "evaluate", model, TEST, "--device", "cpu")
    assert "f1_noise" in table and table == f"{tagger.evaluate(words, tags)!r}\n"


def test_the_commands_read_spans_and_seq_folders(srlood, encoder, tmp_path):
    (folder := tmp_path / "seq").mkdir()
    (folder / "seq.in").write_text("send a lamp to Leeds\n")
    (folder / "seq.out").write_text("O O B-item O B-town\n")
    record = {"text": "send a lamp to Leeds", "label": [[7, 11, "item"], [15, 20, "town"]]}
    (spans := tmp_path / "spans.jsonl").write_text(json.dumps(record))
    for train, test in ((folder, spans), (spans, folder)):
        srlood("slots", "fit", train, "--out", tmp_path / "t", "--encoder", encoder, "--epochs", 1)
        scores = json.loads(srlood("slots", "evaluate", tmp_path / "t", test, "--json"))
        assert {name: t["slots"] for name, t in scores["types"].items()} == {"item": 1, "town": 1}


def test_bad_input_is_named_and_loses_nothing(srlood, tagger, saved, tmp_path):
    tagger.save(model := tmp_path / "model")
    (tmp_path / "other.conll").write_text("paris B-city\n")
    (tmp_path / "cases.conll").write_text("a B-city\nb B-City\n")
    (tmp_path / "none.conll").write_text("a O\n")
    new = ["--out", tmp_path / "new"]
    for arguments, message in [
        (["fit", TRAIN, "--out", saved], "aren't part of a slot tagger"),
        (["fit", tmp_path / "cases.conll", *new], "differ only in letter case"),
        (["fit", tmp_path / "none.conll", *new], "marks no slots"),
        (["fit", TRAIN, *new, "--validation", TRAIN], "aren't among the training"),
        (["fit", TRAIN, *new, "--method", "love"], "needs the backbone bilstm"),
        (["fit", TRAIN, *new, "--device", "abacus"], "abacus"),
        (["predict", saved, SAMPLE / "far.csv"], "isn't a saved slot tagger"),
        (["predict", model, SAMPLE / "far.csv", "--output", model / "out.csv"], "apart"),
        (["evaluate", model, tmp_path / "other.conll"], "aren't the tagger's"),
        (["evaluate", model, TEST, "--open-type", "dsh"], "aren't among the slot types"),
    ]:
        assert message in srlood("slots", *arguments, status=2)
    (model / "slots/model.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        SlotTagger.load(model)
    with pytest.raises(InputError, match="every tag is O"):
        SlotTagger().fit([["a"]], [["O"]])
    with pytest.raises(InputError, match="a list of words for each sentence"):
        tagger.tag(["order", "pad", "thai"])
    with pytest.raises(InputError, match="isn't fitted"):
        SlotTagger().predict(["a"])
