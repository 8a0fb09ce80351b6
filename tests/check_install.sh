#!/usr/bin/env bash
# Installs srlood into a new environment outside the checkout, and uses it there without DVC.
# With no argument, from a wheel built here; with `git`, from this clone's last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
if [ "${1:-wheel}" = git ]; then
  package="git+file://$root"
else
  mkdir source # a copy, since a build writes into its folder
  cp -r "$root"/{srlood,pyproject.toml,README.md} source
  venv/bin/pip install --quiet build
  venv/bin/python -m build --outdir dist source > build.log 2>&1 || { cat build.log; exit 1; }
  package=$(echo dist/*.whl)
fi
grep -v '^-e' "$root/requirements.txt" > tested.txt
venv/bin/pip install --quiet --constraint tested.txt "$package"
cp -r "$root/data/sample" .
unset PYTHONPATH
export PATH="$scratch/venv/bin:$PATH"

python -c "import importlib.util as u; assert not any(map(u.find_spec, ['dvc', 'peft', 'ray']))"
srlood fit sample/support.csv --out model --epochs 1
srlood export model --out export
srlood evaluate export sample/support.csv --report report.html > /dev/null
echo "my parcel never came" | srlood predict model - | grep -q '"is_ood"'
echo "The dog chased a cat." | srlood roles - | grep -q '"v": \[\[8, 14\]\]'
srlood slots fit sample/slots/train.conll --out tagger --epochs 4
echo "order pad thai from golden lotus" | srlood slots predict tagger - | grep -q '"type": "dish"'
echo "the installed package works"
