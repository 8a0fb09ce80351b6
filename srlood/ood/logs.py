"""A log as a caller hands it over, sampled in bounded memory."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from srlood.errors import InputError
from srlood.files.candidates import MARKS, MarkedRow, TableRow, filled_marks, traffic_rows
from srlood.files.header import column_name
from srlood.files.tables import in_chunks
from srlood.ood.scoring.kernel.near_copies import template
from srlood.text import as_labels, as_texts, checked_column, is_blank

# Texts; a pair of texts and labels; or a table with the column text, and perhaps label and sample.
Log = Iterable[Any]

SAMPLED_ROWS = 50_000
MOST_TEXTS = 20_000  # distinct and unlabelled
MOST_LABELLED = 1_000_000
MOST_CHARACTERS = 4000  # of an unlabelled text: more than an encoder reads


class LogSample(NamedTuple):
    labelled: pd.DataFrame  # text, label and is_fair, of every row that has a label
    unlabelled: pd.DataFrame  # a text of each wording in a random sample, and its count there
    rows: int  # that have a text


def sample_log(log: Log, name: str, seed: int = 0) -> LogSample:
    """Each row draws a lot, and the lowest lots stay. A small log is kept whole, and in order."""
    rng, total = np.random.default_rng(seed), 0
    labelled: list[TableRow] = []
    texts, lots = np.empty(0, object), np.empty(0)
    rows = tqdm(log_rows(log, name), f"reading the {name}", leave=False, disable=None, delay=2)
    for chunk in in_chunks(row for row in rows if not is_blank(row.text)):
        total += len(chunk)
        labelled += [row for row in chunk if row.label is not None]
        if len(labelled) > MOST_LABELLED:
            raise InputError(f"the {name} has over {MOST_LABELLED:,} labelled rows: take a sample")
        fresh = [row.text[:MOST_CHARACTERS] for row in chunk if row.label is None and row.is_fair]
        texts, lots = np.r_[texts, np.array(fresh, object)], np.r_[lots, rng.random(len(fresh))]
        if len(lots) > SAMPLED_ROWS:
            kept = lots <= np.partition(lots, SAMPLED_ROWS - 1)[SAMPLED_ROWS - 1]
            texts, lots = texts[kept], lots[kept]
    sample = pd.DataFrame({"text": pd.Series(texts, dtype=object), "lot": lots})
    sample["template"] = sample["text"].map(template)
    first_lots = sample.groupby("template")["lot"].min()
    if len(first_lots) > MOST_TEXTS:
        sample = sample[lots <= first_lots.nsmallest(MOST_TEXTS).max()]
    wordings = sample.groupby("template", sort=False)["text"]
    unlabelled = wordings.agg(text="first", count="size").reset_index(drop=True)
    table = pd.DataFrame(labelled, columns=TableRow._fields, dtype=object)
    return LogSample(table.astype({"is_fair": bool}), unlabelled, total)


def log_rows(log: Any, name: str) -> Iterator[TableRow]:
    if isinstance(log, tuple) and len(log) == 2 and not isinstance(log[0], str | TableRow):
        texts, labels = as_texts(log[0], name), as_labels(log[1])
        if len(texts) != len(labels):
            raise InputError(f"{name}: there are {len(texts)} texts but {len(labels)} labels")
        log = pd.DataFrame({"text": texts, "label": pd.Series(labels, dtype=object)})
    if isinstance(log, pd.DataFrame):
        yield from _table_rows(log.rename(columns=column_name), name)
        return
    for chunk in in_chunks(checked_column(log, name)):
        if isinstance(chunk[0], TableRow):
            yield from chunk
        else:
            yield from (TableRow(text, None, True) for text in as_texts(chunk, name))


def _table_rows(table: pd.DataFrame, name: str) -> Iterator[TableRow]:
    if "text" not in table:
        raise InputError(f"the {name} needs a column named text, and has {list(table.columns)}")
    has_labels = "label" in table
    labels = as_labels(table["label"]) if has_labels else repeat(None)
    cells = table.loc[:, table.columns.isin(MARKS)].astype(object)
    marks = map(partial(filled_marks, list(cells)), cells.where(cells.notna(), None).to_numpy())
    rows = map(MarkedRow, as_texts(table["text"], name), labels, repeat(has_labels), marks)
    return traffic_rows(rows, f"the {name}", "label", "rename that column to label")
