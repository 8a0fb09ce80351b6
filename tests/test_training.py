import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import make_encoder
from torch import nn
from transformers import AutoModel, AutoTokenizer, PretrainedConfig

from srlood import InputError
from srlood.nn.batching import bucket_width, inference_batches, training_batches
from srlood.nn.encoders import pretrained_encoder
from srlood.nn.training import Task, train
from srlood.ood.model.classifier import load_classifier
from srlood.ood.model.inputs import Inputs, classifier_tokenizer
from srlood.ood.model.settings import METHODS, ModelSettings
from srlood.ood.model.train import prepare, train_classifier, untrained_classifier
from srlood.settings import TrainConfig
from srlood.splits import TrainingData


@pytest.fixture(scope="module")
def tables(support):
    table = support.assign(a0=[[[0, 2]]] * 400, v=[[[3, 8]]] * 400, a1=[[]] * 400)
    return TrainingData(table.drop(table.index[::5]), table[::5])


def test_batches_have_similar_lengths_and_mixed_classes():
    rng = np.random.default_rng(0)
    lengths, labels = rng.integers(5, 60, 1000), np.repeat(np.arange(10), 100)
    batches = training_batches(lengths, 32, rng)
    assert set(batches.flatten()) == set(range(1000))
    assert lengths[batches].max(1).mean() < 1.2 * lengths.mean()
    assert min(len(set(row)) for row in labels[batches]) >= 6
    assert sorted(np.concatenate(list(inference_batches(lengths, "cpu")))) == list(range(1000))
    assert {bucket_width(length, 200) for length in range(1, 201)} == {16, 32, 64, 128, 200}


@pytest.mark.parametrize("method", [name for name in METHODS if name != "instant"])
def test_every_method_learns(method, tables):
    # On a pretrained encoder: the margin loss just collapses a random one's features.
    settings = ModelSettings(method=method, epochs=4, batch_size=8, frozen_share=0.8)
    three_classes = (table[table["label"].isin(table["label"].unique()[::4])] for table in tables)
    assert max(train(prepare(TrainingData(*three_classes), settings)[1], settings)) >= 80


def line_task(scores):
    """A one-weight model that always moves, and remembers where each epoch left it."""
    model, seen, scores = nn.Linear(1, 1, bias=False), [], iter(scores)

    model.config = PretrainedConfig(hidden_size=1)

    def validate():
        seen.append(model.weight.item())
        return next(scores)

    def collate(rows):
        return torch.ones(len(rows), 1)

    return Task(model, model, np.ones(8), collate, lambda x: model(x).mean(), validate), seen


def test_the_best_epoch_wins_and_the_later_on_a_tie():
    task, seen = line_task([50, 90, 90, 70])
    train(task, TrainConfig(epochs=4))
    assert len(set(seen)) == 4 and task.model.weight.item() == seen[2]


def test_a_killed_run_resumes_to_the_same_weights(encoder, tables, tmp_path):
    settings = ModelSettings(encoder=encoder, method="srlood", epochs=3)
    whole = prepare(tables, settings)[1]
    train(whole, settings)

    def dying_after(steps):
        task, left = prepare(tables, settings)[1], iter(range(steps))
        return replace(task, collate=lambda rows: (next(left), task.collate(rows))[1])

    with pytest.raises(StopIteration):
        train(dying_after(12), settings, tmp_path / "checkpoint.pt")
    resumed = dying_after(5)  # enough for one epoch
    train(resumed, settings, tmp_path / "checkpoint.pt")
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_failures_give_advice():
    def run_out(batch):
        raise torch.OutOfMemoryError

    task = line_task([1])[0]
    with pytest.raises(InputError, match="Lower batch_size"):
        train(replace(task, loss=run_out), TrainConfig())
    with pytest.raises(InputError, match="diverged"):
        train(replace(task, loss=lambda x: task.loss(x) * torch.nan), TrainConfig())


@pytest.mark.parametrize(
    ("architecture", "frozen_share", "shared"),
    [
        ("bert", 0.5, 1),
        ("roberta", 0.5, 1),
        ("roberta", 0, 0),
        ("mpnet", 0.5, 1),
        ("distilbert", 0.5, 1),
        ("deberta-v2", 0.5, 1),
        ("albert", 0.5, 0),
        ("electra", 0.5, 0),
    ],
)
def test_the_untuned_view_stays_the_original(architecture, frozen_share, shared, tables, tmp_path):
    name = make_encoder(tmp_path / "encoder", architecture)
    settings = ModelSettings(encoder=name, epochs=1, frozen_share=frozen_share, learning_rate=0.01)
    classifier = load_classifier(train_classifier(tables, settings).to_part())
    inputs = classifier.inputs(tables[1])
    features, ids = classifier.extract(inputs), torch.tensor(inputs.ids.padded(np.array([0])))
    original = pretrained_encoder(name)(ids).last_hidden_state.mean(1)[0]
    torch.testing.assert_close(
        torch.tensor(features.untuned[0]), original / original.norm(), atol=1e-5, rtol=0
    )
    assert not np.allclose(features.tuned[0], features.untuned[0], atol=1e-4)
    assert classifier.network.encoder.shared_layers == shared


def test_role_spans_find_their_tokens_despite_respelling(encoder):
    text = "  MY  Order ,  never ARRIVED ! "
    table = pd.DataFrame({"text": [text], "a0": [[]], "v": [[[21, 28]]], "a1": [[[2, 11]]]})
    tokenizer = classifier_tokenizer(ModelSettings(encoder=encoder))
    ids, _, roles = Inputs(tokenizer, [text], table).collate(np.array([0]))
    phrases = [tokenizer.decode(ids[0, roles[0, :, role]].tolist()).strip() for role in range(3)]
    assert phrases == ["", "arrived", "my order"]


@pytest.mark.parametrize("reaches", [False, True])
def test_the_masking_loss_reaches_the_encoder_only_if_asked(encoder, tables, reaches):
    def gradient(method):
        settings = ModelSettings(encoder=encoder, method=method, masking_trains_encoder=reaches)
        task = prepare(tables, settings)[1]
        task.loss(task.collate(np.arange(0, 320, 20))).backward()
        return torch.cat([p.grad.flatten() for p in task.encoder.parameters() if p.requires_grad])

    assert torch.allclose(gradient("srl"), gradient("srlood"), atol=1e-6) != reaches


@pytest.mark.parametrize(
    ("flag", "pool"),
    [
        ("cls_token", lambda states: states[0]),
        ("max_tokens", lambda states: states.amax(0)),
        ("lasttoken", lambda states: states[-1]),
    ],
)
def test_an_encoder_gets_the_pooling_prefix_and_length_it_declares(
    encoder, tables, tmp_path, flag, pool
):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    (folder / "1_Pooling").mkdir()
    declared = {
        "modules.json": [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}],
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": False, f"pooling_mode_{flag}": True},
        "config_sentence_transformers.json": {"prompts": {"query": "ask: ", "passage": "no: "}},
        "sentence_bert_config.json": {"max_seq_length": 12},
    }
    for name, content in declared.items():
        (folder / name).write_text(json.dumps(content))
    settings, texts = ModelSettings(encoder=str(folder)), ["my order", "my order " * 20]
    classifier = load_classifier(untrained_classifier(tables[1], settings).to_part())
    found = classifier.extract(classifier.inputs({"text": texts})).untuned
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    for text, ours in zip(texts, found, strict=True):
        tokens = tokenizer(f"ask: {text}", truncation=True, max_length=12, return_tensors="pt")
        theirs = pool(model(**tokens).last_hidden_state[0]).detach()
        np.testing.assert_allclose(ours, theirs / theirs.norm(), atol=1e-5)
