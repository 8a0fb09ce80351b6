#!/usr/bin/env bash
# Installs srlood without torch into a new environment outside the checkout, and uses it there.
# Nothing is pinned, so this tests the newest versions that pyproject.toml allows.
# With no argument, from a wheel built here; with `git`, from this clone's last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"${PYTHON:-python3}" -m venv venv
export PATH="$scratch/venv/bin:$PATH"
if [ "${1:-wheel}" = git ]; then
  source="git+file://$root"
else
  source=./source # a copy, since a build writes into its folder
  mkdir source
  cp -r "$root"/{srlood,research,stages,pipelines,pyproject.toml,README.md} source
fi
pip wheel --quiet --no-deps --wheel-dir dist "$source"
pip install --quiet --no-compile "$(echo dist/*.whl)[serve]"

python - <<'PYTHON'
from importlib.metadata import files
from importlib.util import find_spec

heavy = list(filter(find_spec, ["torch", "transformers", "onnxscript", "dvc", "peft", "ray"]))
assert not heavy, heavy
installed = [file for file in files("srlood") if not file.parts[0].endswith(("..", ".dist-info"))]
assert {file.parts[0] for file in installed} == {"srlood"}, installed
assert {"tagger.safetensors", "report.html"} <= {file.name for file in installed}

import srlood.deploy.server
PYTHON

cp -r "$root/data/sample" .
python -m zipfile --extract "$root/tests/saved/version1/others.zip" saved
echo "my parcel never came" | srlood predict saved/fp32 - | grep -q '"is_ood"'
srlood evaluate saved/fp32 sample/support.csv --ood sample/far.csv --report report.html > /dev/null
test -s report.html
srlood calibrate saved/fp32 sample/support.csv --reject-rate 0.1

srlood fit sample/support.csv --out instant
echo "my parcel never came" | srlood predict instant - --top-k 2 | grep -q '"ranking"'
srlood audit sample/support.csv --json | grep -q '"mislabelled"'

names_the_extra() {
  local status=0
  srlood "$@" <<< "The dog chased a cat." 2> error.txt || status=$?
  if [ $status != 2 ] || ! grep -qF '[train]' error.txt; then
    echo "srlood $* should exit with status 2 and name the extra, but gave $status:"
    cat error.txt
    exit 1
  fi
}
names_the_extra roles -
names_the_extra fit sample/support.csv --out model --epochs 1
names_the_extra slots fit sample/slots/train.conll --out tagger
names_the_extra slots predict saved/compact -
echo "the installed package works"
