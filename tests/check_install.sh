#!/usr/bin/env bash
# Installs srlood into a new environment outside the checkout, and uses it there without DVC.
# With no argument, from a wheel built here; with `git`, from this clone's last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

if [ "${1:-wheel}" = git ]; then
  package="git+file://$root"
else
  "$root/.venv/bin/python" -m build --outdir dist "$root" > build.log 2>&1 || { cat build.log; exit 1; }
  package=$(echo dist/*.whl)
fi
"$root/.venv/bin/python" -m venv venv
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
