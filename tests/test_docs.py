"""The manual's settings tables match the code, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
import yaml

from pipelines.slots import params as slots
from research.data.benchmark import Benchmark, Caps
from srlood.ood.fitting import DetectorSettings
from srlood.ood.scoring.decider import ScoringSettings
from srlood.settings import TrainConfig
from srlood.slots.settings import SlotSettings
from stages import params as ood

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]


def defaults(shape, prefix="", **sections):
    """By dotted name. `sections` gives the fields that a table spells out key by key."""
    found = {}
    for name, field in shape.model_fields.items():
        default = "required" if field.is_required() else field.default
        found |= sections.get(name, {name: list(default) if default == () else default})
    return {prefix + name: default for name, default in found.items()}


def own_defaults(shape, prefix):
    inherited = defaults(TrainConfig, prefix)
    return {name: v for name, v in defaults(shape, prefix).items() if name not in inherited}


ROLE_PARAMS = yaml.safe_load((ROOT / "pipelines/roles/params.yaml").read_bytes())
SETTINGS = {
    "Detector": defaults(DetectorSettings),
    "Slot tagger": defaults(SlotSettings),
    "SRLOOD pipeline": defaults(
        ood.Params,
        annotate=defaults(ood.AnnotateSettings, "annotate."),
        fit=defaults(ScoringSettings, "fit."),
        run=defaults(ood.Preset, "run.", download=defaults(Caps, "download.")),
    ),
    "Data sets": defaults(Benchmark),
    "Slot pipeline": defaults(
        slots.Params,
        datasets=defaults(slots.Dataset, "datasets.NAME."),
        infill=defaults(slots.Infill, "infill."),
        run=defaults(slots.Preset, "run.", adapt=own_defaults(slots.Adaptation, "adapt.")),
    ),
    "Role pipeline": {f"train.{name}": value for name, value in ROLE_PARAMS["train"].items()},
}


def prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text(encoding="utf-8"))


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(path))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("heading", SETTINGS)
def test_the_tables_list_exactly_the_settings_with_their_defaults(heading):
    page = prose(ROOT / "docs/settings.md")
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| `(\S+)` \| `?(.+?)`? \|", section)
    assert {name: yaml.safe_load(default) for name, default in rows} == SETTINGS[heading]
    assert len(rows) == len(SETTINGS[heading])


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_anchors_resolve(page):
    source, broken = ROOT / page, []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(source)):
        file, _, anchor = link.partition("#")
        target = source.parent / file if file else source
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
