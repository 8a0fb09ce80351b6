#!/usr/bin/env bash
# Follows the Dockerfile into a new environment without torch, outside the checkout, and then
# uses the package there.
# Nothing is pinned, so this tests the newest versions that pyproject.toml allows.
# With no argument, from a wheel built here; with `git`, from this clone's last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"${PYTHON:-python3}" -m zipfile --extract "$root/tests/saved/version1/others.zip" saved
mkdir models
cp -r saved/fp32 models/export
"${PYTHON:-python3}" "$root/tests/check_dockerfile.py" "$scratch"
export PATH="$scratch/app/venv/bin:$PATH"

# The image is built from srlood/ alone. A wheel from the whole clone must hold no more.
if [ "${1:-wheel}" = git ]; then
  source="git+file://$root"
else
  source=./source # a copy, since a build writes into its folder
  mkdir source
  cp -r "$root"/{srlood,research,stages,pipelines,pyproject.toml,README.md} source
fi
pip wheel --quiet --no-deps --wheel-dir dist "$source"
pip install --quiet --no-compile --no-deps --force-reinstall dist/*.whl

python - <<'PYTHON'
from importlib.metadata import files
from importlib.util import find_spec

heavy = list(filter(find_spec, ["torch", "transformers", "onnxscript", "dvc", "peft", "ray"]))
assert not heavy, heavy
installed = [file for file in files("srlood") if not file.parts[0].endswith(("..", ".dist-info"))]
assert {file.parts[0] for file in installed} == {"srlood"}, installed
assert {"tagger.safetensors", "report.html", "weights.json"} <= {file.name for file in installed}
PYTHON

cp -r "$root/data/sample" .
echo "my parcel never came" | srlood predict saved/fp32 - | grep -q '"is_ood"'
srlood evaluate saved/fp32 sample/support.csv --ood sample/far.csv --report report.html > /dev/null
test -s report.html
srlood calibrate saved/fp32 sample/support.csv --reject-rate 0.1
mkdir shards
python -c "import pandas; pandas.read_csv('sample/far.csv').to_parquet('shards/far.parquet')"
srlood bulk saved/fp32 shards --out verdicts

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
