"""A scratch copy of the repository, for running the real DVC pipelines."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from conftest import ROOT


class Project:
    def __init__(self, folder):
        self.folder = folder

    def run(self, *command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def stages_run(self, *arguments):
        """(stage, what it ran on) of each command that DVC really ran."""
        return set(re.findall(r"> python -m [\w.]+\.(\w+) ?(\S*)", self.run("dvc", *arguments)))

    def copy(self, folder):
        return Project(shutil.copytree(self.folder, folder))

    def append(self, file, text="# edited\n"):
        with (self.folder / file).open("a") as opened:
            opened.write(text)

    def stale(self, pipeline="dvc.yaml"):
        """The stages that DVC would run first. Asking is much cheaper than running them."""
        changes = json.loads(self.run("dvc", "status", "--json", pipeline))
        return {name.split(":")[-1].split("@")[0] for name in changes}

    def summary(self):
        return json.loads((self.folder / "metrics/summary.json").read_text())


def new_project(folder):
    project = Project(folder)
    for name in ("srlood", "research", "stages", "pipelines", "data/sample"):
        shutil.copytree(
            ROOT / name, project.folder / name, ignore=shutil.ignore_patterns("dvc.lock")
        )
    for name in (
        "dvc.yaml",
        "params.yaml",
        ".dvcignore",
        ".gitignore",
        ".dvc/config",
        ".dvc/.gitignore",
        "metrics/lines.json",
        "data/own/.gitkeep",
        "models/own/.gitkeep",
    ):
        (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, project.folder / name)
    project.run("git", "init")
    project.run("git", "add", "--force", "models/own/.gitkeep")
    project.run("git", "config", "user.name", "Test")
    project.run("git", "config", "user.email", "test@example.com")
    return project
