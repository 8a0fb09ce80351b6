"""DVC doesn't follow imports, so each stage's `deps` must cover all the code that it can run."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest
import yaml

import srlood

ROOT = Path(__file__).parents[1]
PIPELINES = {"ood": "dvc.yaml"} | {p: f"pipelines/{p}/dvc.yaml" for p in ("roles", "slots")}
STAGES = {
    f"{pipeline}:{name}": stage
    for pipeline, file in PIPELINES.items()
    for name, stage in yaml.safe_load((ROOT / file).read_text())["stages"].items()
}
# These change no result. A name that the first exports on demand is followed to its module.
UNWATCHED = {Path(package, "__init__.py") for package in ("srlood", "stages", "pipelines")}


def module_file(name, root):
    path = Path(*name.split("."))
    files = (path / "__init__.py", path.with_suffix(".py"))
    return next((file for file in files if (root / file).is_file()), None)


@cache
def syntax(file):
    return ast.parse(file.read_text())


def imported_names(node):
    """At any depth, so inside functions too, but not those that only a type checker sees."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "relative imports aren't followed"
        for alias in node.names:
            lazy = srlood._MODULES.get(alias.name) if node.module == "srlood" else None
            yield f"{node.module}.{lazy or alias.name}"
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from imported_names(child)


def code_run_by(module, root=ROOT):
    """The project's files that a module reaches, but for those that hold only a docstring."""
    found, names = set(), [module]
    while names:
        parts = names.pop().split(".")
        for end in range(1, len(parts) + 1):  # importing a.b.c runs a and a.b first
            file = module_file(".".join(parts[:end]), root)
            if file and file not in found and file not in UNWATCHED:
                found.add(file)
                names += imported_names(syntax(root / file))
    return {f for f in found if not all(map(is_docstring, syntax(root / f).body))}


def is_docstring(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@cache
def code_of(stage):
    return code_run_by(re.match(r"python -m (\S+)", STAGES[stage]["cmd"])[1])


def watches(stage, file):
    return any(Path(file).is_relative_to(dep) for dep in STAGES[stage]["deps"])


def test_imports_are_followed_through_functions_and_packages(tmp_path):
    files = {
        "stage.py": "import json\ndef main():\n    from a.b import c",
        "a/__init__.py": '"""Nothing to run."""',
        "a/b/__init__.py": "LIMIT = 1",
        "a/b/c.py": "if TYPE_CHECKING:\n    import a.types\nelse:\n    from a.d import name",
        "a/d.py": "import stage\nname = 1",
        "a/types.py": "Name = str",
    }
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    reached = {"stage.py", "a/b/__init__.py", "a/b/c.py", "a/d.py"}
    assert code_run_by("stage", tmp_path) == set(map(Path, reached))


@pytest.mark.parametrize("stage", STAGES)
def test_deps_cover_all_that_a_stage_imports(stage):
    assert code_of(stage)
    assert sorted(str(file) for file in code_of(stage) if not watches(stage, file)) == []


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_depends_on_no_code_that_it_never_runs(stage):
    code = [dep for dep in STAGES[stage]["deps"] if not dep.startswith(("data/", "models/"))]
    assert [dep for dep in code if not any(f.is_relative_to(dep) for f in code_of(stage))] == []


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("srlood/ood/scoring/scorers.py", {"ood:fit", "ood:evaluate", "ood:traffic"}),
        (
            "research/reports/tables.py",
            {"ood:evaluate", "ood:traffic", "ood:report", "slots:report"},
        ),
        ("srlood/slots/evaluation.py", {"slots:evaluate"}),
        ("srlood/ood/detector.py", set()),
        ("srlood/ood/report.py", set()),
        ("srlood/cli/__init__.py", set()),
        ("srlood/deploy/export.py", set()),
    ],
)
def test_editing_what_follows_training_retrains_nothing(file, stages):
    assert (ROOT / file).is_file()
    assert {stage for stage in STAGES if watches(stage, file)} == stages
