#!/usr/bin/env bash
# Build the wheel, install it away from the checkout, and train the demo from another folder.
# The given Python provides the dependencies.
set -euo pipefail
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" "$(dirname "$0")/.."
"$python" -m pip install --quiet --no-deps --target "$scratch/site" "$scratch"/capsctl-*.whl
cd "$scratch"
export PYTHONPATH="$scratch/site"
"$python" -c "import capsctl; assert capsctl.__file__.startswith('$scratch/site'), capsctl.__file__"
site/bin/capsctl configs sweeps/capsnet-routing >/dev/null
site/bin/capsctl train demo train.max_steps=3 data.test_limit=20 --run-dir run
site/bin/capsctl report run --out report.html
