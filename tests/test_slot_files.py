import json
import os

import pytest

from research.data.slot_corpora import load_glove, load_slot_corpus, load_tweets
from srlood import InputError
from srlood.bio import Sentence, checked_sentences
from srlood.files.slot_files import read_sentences, write_sentences

SENTENCES = [
    Sentence(["play", "hey", "jude", ","], ["O", "B-track", "I-track", "O"]),
    Sentence(["#", "NA", '"', "007"], ["O", "B-artist", "O", "B-track"]),
]


def conll(line="{w}\t{t}", gap="\n", quote=lambda word: word):
    def block(sentence):
        rows = enumerate(zip(*sentence, strict=True), 1)
        return "".join(line.format(n=n, w=quote(w), t=t) + "\n" for n, (w, t) in rows)

    return gap.join(map(block, SENTENCES))


def read(tmp_path, content, name="train.conll"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_sentences(tmp_path / name)


FORMS = {
    "tabs": conll(),
    "spaces": conll("{w}   {t} "),
    "tabs and spaces": conll().replace("\t", " ", 2),
    "tag first": conll("{t}\t{w}"),
    "CoNLL-2003": "-DOCSTART- -X- -X- O\n\n" + conll("{w} NN I-NP {t}"),
    "numbered, with remarks": "# text = play\n" + conll("{n}\t{w}\t{t}", "\n# id = 2\n"),
    "Windows": "\ufeff" + conll().replace("\n", "\r\n"),
    "empty rows": "\n\n" + conll(gap="\t\n \n\n") + "\n\n",
    "title and header": "Slots, March\n\nWord\tTag\n" + conll(),
    "semicolons": conll("{w};{t}", ";\n"),
    "spreadsheet": "word,tag\n"
    + conll("{w},{t}", ",\n", lambda w: {",": '","', '"': '""""'}.get(w, w)),
    "lower-case marks": conll().replace("B-", "b-").replace("I-", "i-").replace("\tO", "\to"),
    "a quote with its own part of speech": conll("{w}\t{w}\t{t}"),
    "an intent first": conll("music\t{w}\t{t}"),
    "remarks that look tagged": "# text = an e-ticket\n" + conll("{w} {t}"),
    "identifiers for empty lines": "sentence_id;labels;words\n"
    + "".join(f"s{n};{t};{w}\n" for n, s in enumerate(SENTENCES) for w, t in zip(*s, strict=True)),
    "BIOES": conll().replace("I-", "E-").replace("B-artist", "S-artist"),
}


@pytest.mark.parametrize("form", FORMS)
def test_columns_as_people_save_them(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == SENTENCES


@pytest.mark.parametrize("remark", ["", "#\tleaflet 1\t[2020-01-01]\t\n", "#\ta\tb\tc\n"])
@pytest.mark.parametrize("line", ["{}\t{}\t{}\t{}\n", "{0}\t{1}\t{3}\t{2}\n"])
def test_of_nested_tags_the_outer_are_read(tmp_path, caplog, remark, line):
    rows = [(1, "to", "O", "O"), (2, "Leeds", "B-shop", "B-town"), (3, "Depot", "I-shop", "O")]
    found = read(tmp_path, (remark + "".join(line.format(*row) for row in rows) + "\n") * 2)
    assert found == [Sentence(["to", "Leeds", "Depot"], ["O", "B-shop", "I-shop"])] * 2
    assert "the outer one" in caplog.text


def test_json_lines(tmp_path):
    first, (words, tags) = (
        {"tokens": SENTENCES[0].words, "ner_tags": SENTENCES[0].tags},
        SENTENCES[1],
    )
    second = {"id": 2, "Words": " ".join(words), "TAGS": tags}
    assert read(tmp_path, f"{json.dumps(first)}\n\n{json.dumps(second)}", "a.jsonl") == SENTENCES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "a\tO\nb\tcity\n", "line 2: 'city' isn't a tag"),
        ("a.conll", "a\tO\n\nb\tB-x\nc\tI-y\n", "line 4: I-y follows B-x"),
        ("a.conll", "a\tB-x\n\nb\tI-x\n", "line 3: I-x opens the sentence"),
        ("a.conll", "a\tO\nb\nc\tO\n", "line 2 should have 2 columns, not 1"),
        ("a.conll", "a O\nnew york B-city\nc O\n", "line 2 should have 2 columns, not 3"),
        ("a.conll", "a\tO\nb\tB-\n", "line 2: 'B-' isn't a tag"),
        ("a.conll", "a\tO\n\n#1\tcity\n", "line 3: 'city' isn't a tag"),
        ("a.conll", "a\tO\nb\tO\n" * 51, "one sentence of 102 words"),
        ("a.xlsx", b"PK", "save it as CSV"),
        ("a.conll", "\n\n", "no sentences"),
        ("a.conll", "café\tO\n".encode("latin-1"), "UTF-8"),
        ("a.jsonl", '\n{"words": ["a", "b"], "tags": ["O"]}', "line 2 has 2 words but 1 tags"),
        ("a.jsonl", '{"words": ["a"], "tags": [3]}', "line 1: '3' isn't a tag"),
        ("a.jsonl", '{"tokens": ["a"]}', "line 1 has the keys"),
        ("a.jsonl", '{"words": null, "tags": null}', "line 1: words must be a list"),
        ("a.jsonl", "[1]", "line 1 isn't one JSON object"),
    ],
)
def test_faults_name_their_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


def test_faults_from_python_name_their_sentence():
    with pytest.raises(InputError, match="sentence 2 has 1 words but 2 tags"):
        checked_sentences([["a"], ["b"]], [["O"], ["O", "O"]], "training")


@pytest.mark.skipif("SRLOOD_MIRROR" not in os.environ, reason="needs the real data")
def test_the_public_data(tmp_path):
    sizes = {n: list(map(len, load_slot_corpus(n).values())) for n in ("snips", "mit_restaurant")}
    assert sizes == {"snips": [13_084, 700, 700], "mit_restaurant": [7_660, 1_521]}
    tweets = load_tweets()
    assert 12_900 < len(tweets) <= 13_076
    assert not any(word.startswith(("@", "http:")) for tweet in tweets for word in tweet.words)
    write_sentences(tmp_path / "prose.jsonl", tweets)  # as one stage hands them to the next
    assert read_sentences(tmp_path / "prose.jsonl") == tweets
    assert len(load_glove().partition(b"\n")[0].split()) == 51
