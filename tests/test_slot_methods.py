"""Augmentations, losses and metrics of slot filling."""

import math
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval.metrics import classification_report, f1_score, precision_score, recall_score

from srlood.bio import Example, Sentence, Slot, as_example, checked_sentence, slots_of, tags_of
from srlood.slots.baselines.bilstm import BiLSTM
from srlood.slots.baselines.losses import stability_loss
from srlood.slots.evaluation import clean_scores, measure, misspelt, slot_counts, sound_alike
from srlood.slots.infilling.bart import as_value, nucleus_sample
from srlood.slots.model.augmentation import NEIGHBOURS, Variants, synthetic, typos
from srlood.slots.model.losses import slot_level_loss, total_loss, word_level_loss
from srlood.slots.model.network import SlotBatch, SlotModel
from srlood.slots.settings import METHODS, SlotSettings
from srlood.slots.text import WINDOW, as_learnt

quick = settings(max_examples=60, derandomize=True, deadline=None)
WORDS = st.text("abeoslt019é'&", min_size=1, max_size=9)
TAGS = ["O", "B-a", "I-a", "B-b", "I-b"]


@st.composite
def sentences(draw, most=6):
    parts = st.tuples(st.sampled_from([None, "a", "b"]), st.lists(WORDS, min_size=1, max_size=3))
    words, tags = [], []
    for name, value in draw(st.lists(parts, min_size=1, max_size=most)):
        words += value
        tags += [f"{'I' if n else 'B'}-{name}" if name else "O" for n in range(len(value))]
    return Sentence(words, tags)


def assert_well_formed(sentence):
    assert checked_sentence(*sentence, str) == sentence
    assert " ".join(sentence.words).split() == sentence.words


def outline(sentence):
    """Its slot types and O tags in order, whatever the values' lengths."""
    return [tag for tag in sentence.tags if tag[0] != "I"]


@quick
@given(st.lists(sentences(), min_size=1, max_size=4), st.sampled_from(list(METHODS)), st.integers())
def test_tags_stay_aligned_in_every_variant(batch, method, seed):
    options = SlotSettings(method=method, backbone="bilstm", vectors="any")
    refilled = [s.refilled(slots_of(s.tags)[0], ["new"]) if slots_of(s.tags) else s for s in batch]
    variants = Variants(batch, refilled, options)
    variants.marks = [","]
    drawn = variants.draw(list(range(len(batch))), Random(seed))
    assert drawn[-len(batch) :] == refilled
    del drawn[-len(batch) :]
    assert METHODS[method].swap or drawn[: len(batch)] == batch
    assert len(drawn) == len(batch) * (1 + len(METHODS[method].noises))
    for number, variant in enumerate(drawn):
        original = batch[number % len(batch)]
        assert_well_formed(variant)
        if METHODS[method].swap and "," in variant.words:
            place = variant.words.index(",")  # it may bring one more slot of the same type
            tags = variant.tags[:place] + variant.tags[place + 1 :]
            listed = [slot for slot in slots_of(tags) if slot.start == place]
            if len(slots_of(tags)) > len(slots_of(original.tags)):
                assert tags[place - 1][2:] == listed[0].type
                del tags[place : listed[0].end]
            assert variant.tags[place] == "O"
            variant = Sentence([], tags)
        assert outline(variant) == outline(original)
        assert METHODS[method].swap or variant.tags == original.tags


@quick
@given(sentences(), st.lists(WORDS, min_size=1, max_size=8))
def test_a_filling_takes_its_slots_place_and_type(sentence, value):
    for slot in slots_of(sentence.tags):
        refilled = sentence.refilled(slot, value)
        assert_well_formed(refilled)
        assert outline(refilled) == outline(sentence)
        assert Slot(slot.type, slot.start, slot.start + len(value)) in slots_of(refilled.tags)
        assert refilled.words[slot.start :][: len(value)] == value


@quick
@given(st.lists(sentences(), min_size=20, max_size=40))
def test_long_sentences_are_cut_between_slots(parts):
    whole = Sentence(*(sum(column, []) for column in zip(*parts, strict=True)))
    splitter, cut = as_learnt([example := as_example(whole)])
    assert max(len(part.words) for part in cut) <= WINDOW
    assert sum((part.tags for part in cut), []) == tags_of(
        splitter.spans(example.text), example.slots
    )


def test_a_filling_must_be_new_and_a_few_plain_words():
    assert as_value(" Let It Be.", ["hey", "jude"]) == ["let", "it", "be"]
    for written in (" Hey Jude", "", " a b c d e f g h i", " ( x", " a<s>"):
        assert as_value(written, ["hey", "jude"]) is None


def test_sampling_keeps_the_likeliest_nine_tenths():
    torch.manual_seed(0)
    tokens = nucleus_sample(torch.tensor([0.03, 0.5, 0.05, 0.3, 0.12]).log().expand(20_000, -1))
    shares = (tokens.bincount(minlength=5) / len(tokens)).tolist()
    assert shares == pytest.approx([0, 0.5 / 0.92, 0, 0.3 / 0.92, 0.12 / 0.92], abs=0.01)


def test_typos_are_of_their_kind_and_rate():
    words = ["sloe"] * 10
    assert set(NEIGHBOURS["s"]) == set("weadzx")
    for kind, allowed in (
        ("keyboard", NEIGHBOURS),
        ("ocr", {"s": "5", "l": "1", "o": "0", "e": "c"}),
    ):
        changed = [w for w in typos(words, kind, 0.3, 0.3, Random(0)) if w != "sloe"]
        edits = [(a, b) for word in changed for a, b in zip("sloe", word, strict=True) if a != b]
        assert len(changed) == len(edits) == 3 and all(b in allowed[a] for a, b in edits)


def test_synthetic_noise_has_nats_rates():
    noisy = synthetic(["aaaaa"] * 20_000, "ab", Random(0))
    untouched = (1 - 0.2 / 3) ** 5 * (1 - 0.1 / 3 * 5 / 6) ** 6
    assert noisy.count("aaaaa") / len(noisy) == pytest.approx(untouched, abs=0.02)
    assert sum(map(len, noisy)) / len(noisy) == pytest.approx(5, abs=0.02)


def test_sound_alikes():
    spellings = {sound_alike(["phone"], Random(seed))[0] for seed in range(20)}
    assert spellings == {"fone", "phonne"}


def test_the_contrastive_losses_match_their_formulas():
    torch.manual_seed(0)
    h = torch.nn.functional.normalize(torch.randn(4, 3, 5), dim=2)

    def e(a, b):
        return math.exp(a @ b / 0.1)

    every = [(version, row) for version in range(4) for row in range(3)]
    terms = [
        -math.log(e(h[i], h[p]) / sum(e(h[i], h[k]) for k in every if k != i))
        for i in every
        for p in every
        if p != i and p[1] == i[1]
    ]
    assert word_level_loss(h, 0.1).item() == pytest.approx(sum(terms) / len(terms), rel=1e-4)
    terms = [-math.log(e(h[0, i], h[1, i]) / sum(e(h[0, i], x) for x in h[1])) for i in range(3)]
    assert slot_level_loss(h[0], h[1], 0.1).item() == pytest.approx(sum(terms) / 3, rel=1e-4)


def test_stability_is_the_divergence_from_a_fixed_clean_side():
    clean = torch.tensor([[[0.5, 0.5], [0.9, 0.1]]]).log().requires_grad_()
    noisy = torch.tensor([[[0.25, 0.75], [0.1, 0.9]]]).log().requires_grad_()
    loss = stability_loss(clean, noisy, torch.tensor([[True, False]]))
    loss.backward()
    assert loss.item() == pytest.approx(0.5 * math.log(2) + 0.5 * math.log(2 / 3))
    assert clean.grad is None


@pytest.mark.filterwarnings("ignore")
@quick
@given(st.lists(st.lists(st.tuples(*[st.sampled_from(TAGS)] * 2), min_size=1), min_size=1))
def test_f1_matches_seqeval(pairs):
    found, wanted = ([[pair[side] for pair in row] + ["B-a"] for row in pairs] for side in (0, 1))
    ours, by_type = (
        clean_scores([*map(slots_of, found)], [*map(slots_of, wanted)], ["a"]),
        classification_report(wanted, found, output_dict=True),
    )
    for name, metric in (
        ("f1", f1_score),
        ("precision", precision_score),
        ("recall", recall_score),
    ):
        assert ours[name] == pytest.approx(100 * metric(wanted, found))
    same = [slots_of(one) == slots_of(other) for one, other in zip(found, wanted, strict=True)]
    assert ours["whole_sentences"] == pytest.approx(100 * sum(same) / len(same))
    assert ours["f1_ov"] == pytest.approx(100 * by_type["a"]["f1-score"])


def test_noise_costs_a_lookup_table_what_it_should():
    def look_up(texts):
        return [[{"type": "a", "start": 0, "end": 5}] if t == "phone" else [] for t in texts]

    scores = measure(look_up, [Example("phone", [Slot("a", 0, 5)])] * 2000)
    survivors = (1 - 0.2 / 3) ** 5 * (1 - 0.1 / 3 * 5 / 6) ** 6
    assert (scores["f1"], scores["f1_unseen_noise"]) == (100, 0)
    assert scores["f1_noise"] == pytest.approx(200 * survivors / (1 + survivors), abs=1.5)


def test_slots_move_with_their_noisy_words():
    example = Example("Fly to  New York,(Rome)!", [Slot("a", 8, 16), Slot("b", 18, 22)])
    text, slots = misspelt(example, lambda words, _: [f"{word}x" for word in words], Random(0))
    assert text == "flyx tox  newx yorkx,(romex)!"
    assert [text[slot.start : slot.end] for slot in slots] == ["newx yorkx", "romex"]


def test_each_texts_slots_are_counted():
    city, late = {"type": "city", "start": 0, "end": 4}, {"type": "time", "start": 5, "end": 8}
    true = [[city | {"type": "City"}, late], [city | {"end": 8}], None]
    counts = slot_counts(["rome now"] * 3, [[city], [city, late], []], true)
    assert counts.tolist() == [[1, 1, 2], [0, 2, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "method", ["crf", "cmda", "cmda_no_word", "nat_stability", "ovslot", "noise"]
)
def test_each_total_loss_is_the_sum_of_its_parts(method):
    options = SlotSettings(method=method, backbone="bilstm", alpha=0.3, epsilon=0.01)
    count = 1 + len(METHODS[method].noises) + METHODS[method].infill
    words = [[f"w{row}", f"v{version}"] for version in range(count) for row in range(3)]
    torch.manual_seed(0)
    backbone = BiLSTM.untrained(options, words * 2)
    model = SlotModel(backbone, ["a"], options).eval()
    inputs, tags = backbone.inputs(words), torch.tensor([[1, 0]] * len(words))
    embedded = backbone.embed(inputs)
    scores, states = model(embedded, inputs)
    tagging = model.crf.loss(scores, tags, inputs.mask)
    h = torch.nn.functional.normalize(states.mean(1), dim=1).view(count, 3, -1)
    found = total_loss(model, SlotBatch(inputs, tags)).item()

    expected = tagging.mean()
    if method == "cmda":
        expected = expected + 0.3 * word_level_loss(h[:4], 0.1)
    if method.startswith("cmda"):
        expected = expected + 0.7 * slot_level_loss(h[0], h[-1], 0.1)
    if method == "nat_stability":
        expected = tagging[:3].mean() + stability_loss(scores[:3], scores[3:], inputs.mask[:3])
    if method in ("ovslot", "noise"):
        # To first order, the steepest perturbation of the slot words adds epsilon times the slope.
        most = 0.01 * torch.autograd.grad(expected, embedded)[0][:, 0].norm(dim=1).sum().item() / 2
        rise = found - expected.item()
        assert (
            rise == pytest.approx(most, rel=0.02)
            if method == "ovslot"
            else 0 < abs(rise) < most / 2
        )
    else:
        assert found == pytest.approx(expected.item(), abs=1e-6)
