"""Follows the Dockerfile without Docker, in a folder that stands for the image's root.

python tests/check_dockerfile.py ROOT    with a detector in ROOT/models/export

This Python stands for the base image, and the server stays on loopback. It doesn't change users,
and checks instead that the image's user isn't root and may read every file.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from string import Template

CLONE = Path(__file__).resolve().parents[1]


def instructions(root):
    text = re.sub(r"(?m)^#.*\n", "", (CLONE / "Dockerfile").read_text()).replace("\\\n", "")
    text = re.sub(r"""(?<=[\s="])/(?=app|models)""", f"{root}/", text)
    return [line.split(maxsplit=1) for line in text.splitlines() if line]


def copy(sources, target):
    ignore = (CLONE / ".dockerignore").read_text().splitlines()
    for name in sources:
        assert f"!{name}" in ignore, f".dockerignore leaves out {name}"
        if (CLONE / name).is_dir():
            shutil.copytree(CLONE / name, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            target.mkdir(exist_ok=True)
            shutil.copy(CLONE / name, target)


def build(root):
    """The image's settings, by instruction."""
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    image = {"ENV": {"PATH": path, "HOME": "/nonexistent"}, "USER": "root"}
    for name, value in instructions(root):
        match name:
            case "WORKDIR":
                (folder := Path(value)).mkdir(parents=True)
                image[name] = folder
            case "COPY":
                *sources, target = value.split()
                copy(sources, folder / target)
            case "RUN":  # with this machine's pip settings. Compiling would only cost time
                env = os.environ | {"PATH": image["ENV"]["PATH"], "PIP_COMPILE": "false"}
                subprocess.run(value, shell=True, check=True, cwd=folder, env=env, umask=0o022)
            case "ENV":
                pairs = Template(value).substitute(image["ENV"]).split()
                image["ENV"] |= dict(pair.split("=", 1) for pair in pairs)
            case "HEALTHCHECK" | "ENTRYPOINT" | "CMD":  # as JSON, or a shell would swallow SIGTERM
                image[name] = json.loads(value[value.index("[") :])
            case "FROM" | "USER" | "EXPOSE":
                image[name] = value
            case _:
                raise SystemExit(f"{__file__} doesn't know the instruction {name}")
    return image


def check(image):
    env, folder = image["ENV"], image["WORKDIR"]
    assert int(image["USER"].partition(":")[0]) > 0
    assert (env["SRLOOD_SERVE_HOST"], env["SRLOOD_SERVE_PORT"]) == ("0.0.0.0", image["EXPOSE"])
    files = {file: file.lstat() for file in folder.rglob("*")}
    assert not [file for file, status in files.items() if not status.st_mode & 0o004]

    env |= {"SRLOOD_SERVE_HOST": "127.0.0.1", "SRLOOD_SERVE_PORT": "0"}
    env["PYTHONDONTWRITEBYTECODE"] = "1"  # as for a user who can't write there
    command = image["ENTRYPOINT"] + image["CMD"]
    with subprocess.Popen(
        command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            for line in server.stderr:
                print(line, end="")
                if found := re.match(r"serving on \S+:(\d+)", line):
                    break
            else:
                raise SystemExit("the server didn't start")
            env["SRLOOD_SERVE_PORT"] = found[1]
            subprocess.run(image["HEALTHCHECK"], check=True, env=env)
            caller = HTTPConnection("127.0.0.1", found[1], timeout=60)
            caller.request(
                "POST", "/predict", '{"text": "a"}', {"content-type": "application/json"}
            )
            assert "is_ood" in json.load(caller.getresponse())
        finally:
            server.terminate()
        server.wait(10)
    assert subprocess.run(image["HEALTHCHECK"], env=env, capture_output=True).returncode == 1
    assert set(folder.rglob("*")) == set(files), "the server wrote where its user can't"


if __name__ == "__main__":
    check(build(Path(sys.argv[1]).resolve()))
