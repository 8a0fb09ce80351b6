import json
import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from srlood import InputError
from srlood.files.examples import read_all_examples, read_examples, read_slot_examples

SAMPLE = Path(__file__).parents[1] / "data" / "rasa-sample"
TEXTS, LABELS = ["yes", "fly to New York, José", "bye"], ["007", "travel", "travel"]
SLOTS = [[], [("city", "New York"), ("name", "José")], []]
SPANS = [[], [[7, 15, "city"], [17, 21, "name"]], []]
NLU = """\
version: "3.1"
nlu:
- intent: 007
  examples: |
    - yes
- intent: travel
  examples: |
    - fly to [New York](city), [José]{"entity": "name"}
    # a remark

    - bye
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / next(iter(files))


def values(found):
    pairs = zip(found.texts, found.slots, strict=True)
    return [s and [(x["type"], text[x["start"] : x["end"]]) for x in s] for text, s in pairs]


def records(make):
    return [make(*row) for row in zip(TEXTS, LABELS, SPANS, strict=True)]


def lines(make):
    return "".join(json.dumps(record) + "\n" for record in records(make))


def keyed(spans, *keys):
    return [dict(zip(keys, span, strict=True)) for span in spans]


def by_intent(name, examples):
    return [{name: "007", examples: TEXTS[:1]}, {name: "travel", examples: TEXTS[1:]}]


def plain(text, label, _):
    return {"utterance": text, "intent": label}


WITHOUT_SLOTS = {
    "list.json": json.dumps(records(plain)),
    "wrapped.json": json.dumps({"lang": "en", "sentences": records(plain)}, indent=1),
    "lines.json": lines(plain),
    "mapping.json": json.dumps({"007": TEXTS[:1], "travel": TEXTS[1:]}),
    "intents.json": json.dumps(by_intent("intent", "examples")),
    "tags.json": json.dumps({"intents": by_intent("tag", "patterns"), "colours": ["red"]}),
    "doccano.jsonl": lines(lambda t, c, _: {"id": 1, "text": t, "label": [c]}),
    "choice.jsonl": lines(lambda t, c, _: {"text": t, "accept": [c], "answer": "accept"}),
    "tweets.jsonl": lines(lambda t, c, _: {"text": t, "label": c, "entities": {"urls": [1]}}),
    "fasttext.txt": "__label__007 yes\n__label__travel\tfly to New York, José\nbye __label__travel",
    "a.train": "\ufeff__label__007\xa0yes\r\n\r\n"
    + "".join(f"__label__travel {text}\r\n" for text in TEXTS[1:]),
    "a.csv": 'id,Sentence,Category\n1,yes,007\n2,"fly to New York, José",travel\n3,bye,travel',
}
WITH_SLOTS = {
    "nlu.yml": NLU,
    "windows.YAML": "\ufeff" + NLU.replace("\n", "\r\n"),
    "doccano.jsonl": lines(lambda t, c, s: {"text": t, "cats": [c], "entities": s[::-1]}),
    "label.jsonl": lines(lambda t, c, s: {"text": t, "intent": c, "label": s}),
    "relations.jsonl": lines(
        lambda t, c, s: (
            {"text": t, "label": c} | {"entities": keyed(s, "start_offset", "end_offset", "label")}
        )
    ),
    "prodigy.jsonl": lines(
        lambda t, c, s: (
            {"text": t, "label": c, "tokens": []}
            | ({"spans": keyed(s, "start", "end", "label")} if s else {})
        )
    )
    + '{"text": "no", "label": "travel", "answer": "reject"}',
    "spacy.jsonl": lines(
        lambda t, c, s: (
            {"text": t, "cats": {c: 1.0, "other": 0.0}}
            | {"ents": keyed(s, "start", "end", "label")}
        )
    ),
    "pairs.json": json.dumps(records(lambda t, c, s: [t, {"entities": s, "cats": {c: True}}])),
    "floats.jsonl": lines(
        lambda t, c, s: {"text": t, "label": c, "spans": [[a / 1, str(b), k] for a, b, k in s]}
    ),
    "spaces.jsonl": lines(
        lambda t, c, s: {"text": t, "label": c, "spans": [[a - 1, b, k] for a, b, k in s]}
    ),
}


@pytest.mark.parametrize("name", WITHOUT_SLOTS)
def test_formats_without_slots(tmp_path, name):
    assert read_examples(write(tmp_path, {name: WITHOUT_SLOTS[name]})) == (TEXTS, LABELS, None, {})


@pytest.mark.parametrize("name", WITH_SLOTS)
def test_formats_with_slots(tmp_path, name):
    found = read_examples(path := write(tmp_path, {name: WITH_SLOTS[name]}))
    assert (found.texts, found.labels, values(found)) == (TEXTS, LABELS, SLOTS)
    assert read_slot_examples(path) == (TEXTS, found.slots, {})


def test_rasa_annotations(tmp_path, caplog):
    nlu = """\
nlu:
- intent: no
  metadata: {source: chat}
  examples:
  - text: |
      from [NYC](city:New York) to [LA]{"entity": "city", "value": "Los Angeles", "role": "to"}
    metadata: {sentiment: neutral}
- intent: faq/price
  examples: |
    - [Rome][{"entity": "city"}, {"entity": "film"}] [pizza](dish)s # 2 [sic]
    - [one](count:1) or [One](rank:first)
    - [Oslo] (city)
    no dash
- synonym: New York
  examples: |
    - big apple
- regex: zip
  examples: |
    - \\d{5}
- lookup: city
  examples: |
    - Paris
- intent: empty
"""
    found = read_examples(write(tmp_path, {"nlu.yml": nlu}))
    assert found.texts == ["from NYC to LA", "Rome pizzas # 2 [sic]", "one or One", "[Oslo] (city)"]
    assert found.labels == ["no"] + ["faq/price"] * 3
    assert values(found)[:2] == [
        [("city", "NYC"), ("city", "LA")],
        [("city", "Rome"), ("dish", "pizza")],
    ]
    assert found.synonyms == {"NYC": "New York", "LA": "Los Angeles", "big apple": "New York"}
    named = {"roles": 6, "one type": 10, "malformed": 12, "no dash": 13, "regex": 17, "lookup": 20}
    for what, line in (named | {"no examples": 23}).items():
        assert any(what in said and said.endswith(f"line {line}") for said in caplog.messages)
    assert "'one' is a synonym of each of ['1', 'first']" in caplog.text


WORD = st.text("aZé🙂,.'#:-\"{}", min_size=1, max_size=5).filter(lambda word: word[0] != "{")


@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(WORD, st.sampled_from(["", "(x)", '{"entity": "x"}'])), min_size=1))
def test_rasa_spans_come_out_as_they_went_in(tmp_path_factory, words):
    line = " ".join(f"[{word}]{mark}" if mark else word for word, mark in words)
    nlu = f"nlu:\n- intent: a\n  examples: |\n    - {line}\n    - [b](x)\n"
    found = read_examples(write(tmp_path_factory.mktemp("rasa"), {"nlu.yml": nlu}))
    assert found.texts[0] == " ".join(word for word, _ in words)
    assert values(found)[0] == [("x", word) for word, mark in words if mark]


def test_a_project_gives_only_its_training_data(tmp_path, caplog):
    held_out = "nlu:\n- intent: leak\n  examples: |\n    - held out\n"
    stories = "stories:\n- story: a\n  steps:\n  - user: hi\n    intent: leak\n"
    files = {"data/nlu/a.yml": NLU, "data/stories.yml": stories, "data/old.md": "## intent:a\n- b"}
    files |= {"domain.yml": "intents: [a]", "endpoints.yml": "nlu:\n  url: x", "more.yml": held_out}
    files |= {"tests/test_stories.yml": stories, "data/tests/a.yml": held_out}
    write(tmp_path, files | {"data/.backup/a.yml": held_out})
    shell = [tmp_path / "data/nlu/a.yml", tmp_path / "data/stories.yml"]
    for paths in [tmp_path], [tmp_path / "data"], shell:
        assert read_all_examples(paths)[:2] == (TEXTS, LABELS)
    assert "old.md isn't read" in caplog.text
    write(tmp_path, {"split/training_data.yml": NLU, "split/test_data.yml": held_out})
    with pytest.raises(InputError, match="give one of them"):
        read_examples(tmp_path / "split")


def test_the_rasa_sample(caplog):
    found = read_examples(SAMPLE)
    counts = Counter(found.labels)
    assert len(counts) == 8 and min(counts.values()) >= 15 and "out_of_scope" in counts
    assert found.synonyms["big"] == "large" and not caplog.messages
    assert not any(set("[]{}") & set(text) for text in found.texts)


def test_seq_folders(tmp_path):
    files = {"a/seq.in": "\ufeffto  New York \r\n\r\nhi\r\n", "a/seq.out": "O B-city I-city\n\nO"}
    write(tmp_path, files)
    city = [[{"type": "city", "start": 3, "end": 11}], []]
    for path in tmp_path / "a", tmp_path / "a/seq.in":
        assert read_slot_examples(path) == (["to New York", "hi"], city, {})
    with pytest.raises(InputError, match="no file 'label'"):
        read_examples(tmp_path / "a")
    with pytest.raises(InputError, match="several sets"):
        read_examples(tmp_path)
    write(tmp_path, {"a/label": "go\n\ngreet\n\n"})
    assert read_examples(tmp_path / "a") == (["to New York", "hi"], ["go", "greet"], city, {})
    write(tmp_path, {"a/label": "go\ngreet\n"})
    with pytest.raises(InputError, match="seq.out has 3, label has 2"):
        read_examples(tmp_path / "a")
    write(tmp_path, {"a/seq.out": "O B-city I-city\n\nO O"})
    with pytest.raises(InputError, match="line 3 has 1 words but 2 tags"):
        read_slot_examples(tmp_path / "a")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", "to O\nOslo B-city\n"),
        ("a.jsonl", '{"text": "To Oslo!", "tokens": ["to", "Oslo"], "tags": ["O", "B-city"]}'),
        ("a.jsonl", '{"id": 0, "text": "to Oslo", "label": [[3, 7, "city"]]}'),
    ],
)
def test_slots_need_no_labels(tmp_path, name, content):
    found = read_slot_examples(write(tmp_path, {name: content}))
    assert (found.texts, values(found)) == (["to Oslo"], [[("city", "Oslo")]])


def test_a_text_whose_format_cannot_mark_slots_has_none(tmp_path):
    files = {"a.csv": "text,label\n,x\nto Oslo,go\n", "b.jsonl": '{"text": " ", "label": "x"}\n'}
    files["b.jsonl"] += WITH_SLOTS["doccano.jsonl"]
    files["c.yml"] = "nlu:\n- intent: x\n  examples: |\n    - hi\n"
    files["d.yml"] = "nlu:\n- synonym: New York\n  examples: |\n    - NYC\n"
    write(tmp_path, files)
    found = read_all_examples([tmp_path / name for name in files])
    assert (found.texts, values(found)) == (["to Oslo", *TEXTS, "hi"], [None, *SLOTS, []])
    assert found.synonyms == {"NYC": "New York"}


def span(*spans, text="to New York"):
    return json.dumps({"text": text, "label": "go", "entities": spans})


def test_faulty_spans_do_no_harm_where_slots_arent_wanted(tmp_path):
    path = write(tmp_path, {"a.jsonl": span([3, 11, "city"], [7, 11, "name"])})
    assert read_all_examples([path], with_slots=False) == (["to New York"], ["go"], None, {})


def test_a_label_column_called_answer_may_hold_reject(tmp_path):
    path = write(tmp_path, {"a.jsonl": '{"text": "no way", "answer": "reject"}'})
    assert read_examples(path, label_column="answer").labels == ["reject"]


def test_synonyms_that_a_tagger_cannot_tell_apart_are_left_out(tmp_path):
    synonyms = (
        "- synonym: a\n  examples: |\n    - Joe's\n- synonym: b\n  examples: |\n    - joe’s\n"
    )
    nlu = f"nlu:\n{synonyms}- intent: go\n  examples: |\n    - to [NYC](city:New York)\n"
    assert read_examples(write(tmp_path, {"a.yml": nlu})).synonyms == {"NYC": "New York"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yml", NLU.replace("- intent: travel", "  intent: travel"), "line 6.*twice"),
        ("a.yml", NLU.replace("|", ">"), "line 4: write `examples: |`"),
        ("a.yml", "nlu:\n- intent: a\n  examples:\n  - order #5\n", "line 4: write"),
        ("a.yml", NLU.replace("- intent: 007", "- intnet: a"), "line 3.*needs one of intent"),
        ("a.yml", NLU.replace('"entity"', "“entity”"), "line 8.*should be JSON"),
        ("a.yml", NLU.replace("  examples", "\texamples"), "isn't valid YAML.*line 4"),
        ("a.yml", "nlu:\n  intent: a\n", "with a dash"),
        ("a.yml", "- text: a\n  label: b\n", "no training examples"),
        ("a.yml", "stories: []", "no training examples"),
        ("a.yml", NLU.encode("cp1252"), "UTF-8"),
        ("a.json", '{"a": ["x"], "b": ["y"], "a": ["z"]}', "key 'a' twice"),
        ("a.json", '{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several lists"),
        ("a.json", '{"messages": ["a", "b"], "labels": ["x", "y"]}', "several lists"),
        ("a.json", '[["hi", "greet"]]', "item 1 isn't one JSON object"),
        ("a.json", '[{"name": "a", "category": "b", "examples": ["c"]}]', "an intent should be"),
        ("a.json", '[{"text": "a", "label": "b"},]', "isn't valid JSON.*line 1"),
        ("a.json", "[]", "no rows"),
        ("a.json", '[{"text": "a", "label": 1}, {"text": "b", "category": 2}]', "earlier ones"),
        ("a.jsonl", '{"text": "a", "label": ["x", "y"]}', "line 1 has the labels"),
        ("a.jsonl", '{"text": "a", "cats": {"x": 0.6, "y": 0.4}}', "one value"),
        ("a.jsonl", span([3, 12, "city"]), "line 1.*from 3 to 12"),
        ("a.jsonl", span([3, 11, "city"], [7, 11, "name"]), "overlap"),
        ("a.jsonl", span([3, 10, "city"]), "inside a word"),
        ("a.jsonl", span([3, 11, "city"], "York"), "only spans"),
        ("a.jsonl", span([3, None, "city"]), "whole numbers"),
        ("a.jsonl", '{"text": "a", "label": [[0, 1, "x"]]}', "srlood slots fit"),
        ("a.jsonl", span([3, 11, "city"]) + "\n" + span("York"), "line 2: 'entities' doesn't"),
        ("a.jsonl", span([3, 7, "city"], text="🙂 Oslo now"), "emoji"),
        ("a.jsonl", span({"start": 0, "end": 2, "label": "x", "text": "New"}), "'to', not 'New'"),
        ("a.txt", "__label__a hi\n__label__a __label__b yo\n", "line 2 has the labels"),
        ("a.csv", "utterance,intent,category\na,b,c\n", "any of 'intent', 'category'"),
        ("a.csv", "yes,agree\nno,refuse\nyep,agree\n", "no header.*`text,label`"),
        ("a.tsv", "agree\tyes\nagree\tyep\n", "no header.*`label,text`"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_examples(write(tmp_path, {name: content}))


@pytest.mark.skipif("SRLOOD_MIRROR" not in os.environ, reason="needs the real data")
def test_snips():
    found = read_examples(Path(os.environ["SRLOOD_MIRROR"]) / "snips" / "test")
    assert (len(found.texts), len(set(found.labels))) == (700, 7)
    tags = (Path(os.environ["SRLOOD_MIRROR"]) / "snips/test/seq.out").read_text()
    assert sum(map(len, found.slots)) == tags.count("B-")
