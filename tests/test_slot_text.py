"""The one splitter of slot text: spans in, the same spans out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from srlood import InputError
from srlood.bio import Example, Slot
from srlood.slots.decoding import tag_names
from srlood.slots.finder import SlotFinder, as_slots
from srlood.slots.settings import SlotSettings
from srlood.slots.text import MAX_WORDS, Splitter, as_learnt, comma_types

TYPES = ["a", "b"]
PIECES = st.sampled_from(
    [
        *[
            "ham",
            "Ham",
            "s",
            "İ",
            "ß",
            "é",
            "é",
            "5",
            "1,000",
            "9:30",
            "東京",
            "서울",
            "ที่",
            "🍕",
            "❤️",
            "'s",
            "n't",
            "Inc.",
            "C++",
            "a@b.org",
        ],
        *["https://a.org/b?c=7", *".,;:!?'’\"()[]{}<>$%#&+-/*_…。，"],
    ]
)
GAPS = st.sampled_from(["", "", " ", " ", "  ", "\n", "\u00a0"])


@st.composite
def examples(draw):
    """Values and other text, of any of the pieces, with or without spaces between them."""
    text, slots = draw(GAPS), []
    for name in draw(st.lists(st.sampled_from([None, *TYPES]), min_size=1, max_size=5)):
        parts = draw(st.lists(st.tuples(GAPS, PIECES), min_size=1, max_size=3))
        value = "".join(map("".join, parts)).strip()
        if name:
            slots.append(Slot(name, len(text), len(text) + len(value)))
        text += value + draw(GAPS)
    return Example(text, slots)


class Memory:
    """A network that knows one training sentence by heart, and no other."""

    device_type, transitions = "cpu", np.zeros((5, 5), np.float32)

    def __init__(self, sentence):
        self.sentence = sentence

    def scores(self, sentences):
        assert sentences == [self.sentence.words]
        numbers = list(map(tag_names(TYPES).index, self.sentence.tags))
        return 20 * np.eye(5, dtype=np.float32)[None, numbers]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(examples(), min_size=1, max_size=3))
def test_spans_in_the_same_spans_out(training):
    splitter, sentences = as_learnt(training)
    read = [example for example in training if splitter.spans(example.text)]
    assert all(example in read or not example.slots for example in training)
    for example, sentence in zip(read, sentences, strict=True):
        known = TYPES, splitter, None, comma_types(sentences)
        (found,) = SlotFinder(Memory(sentence), SlotSettings(), *known).find([example.text])
        assert as_slots(found) == example.slots


def words(splitter, text):
    return " ".join(text[start:end] for start, end in splitter.spans(text))


@pytest.mark.parametrize(
    ("training", "expected"),
    [
        ("plain words $5", "Isn’t John's 9:30 show $1,000 , R&B , Paris"),
        ("is john 's ( $ 5 )", "Isn ’ t John ' s 9:30 show $ 1,000 , ( R&B ) , Paris"),
        ('"a" 🍜', 'Isn’t John\'s " 9:30 show " $1,000 , R&B , Paris 🍜'),
    ],
)
def test_raw_text_is_split_like_the_training_text(training, expected):
    text = ' Isn’t John\'s "9:30 show" $1,000,  (R&B),Paris❤️ 🍜?! '
    assert words(Splitter.like([Example(training, [])]), text) == expected


@pytest.mark.parametrize(
    ("training", "start", "end", "text", "expected"),
    [
        ("at 5pm", 3, 4, "by 11am", "by 11 am"),
        ("ann's book", 0, 3, "Bo’s pen", "Bo ’ s pen"),
        ("飞往东京", 2, 4, "去上海", "去 上 海"),
        ("two pizzas", 4, 9, "Pizzas and peas", "Pizza s and peas"),
        ("rooms 1", 6, 7, "rooms 1,2,3 for 1,250", "rooms 1 , 2 , 3 for 1,250"),
    ],
)
def test_a_slot_inside_a_word_shows_where_words_come_apart(training, start, end, text, expected):
    assert words(Splitter.like([Example(training, [Slot("a", start, end)])]), text) == expected


def test_an_offset_inside_a_word_is_reported(caplog):
    Splitter.like([Example("to paris", [Slot("city", 3, 7)])])
    assert "pari|s" in caplog.text


def test_too_long_a_text_is_cut_for_prediction_and_refused_for_training(caplog):
    text = "a " * (MAX_WORDS + 1)
    assert len(Splitter().spans(text)) == MAX_WORDS and "first 100,000 words" in caplog.text
    with pytest.raises(InputError, match="100,000 words"):
        as_learnt([Example(text, [])])
