#!/usr/bin/env bash
# Install from a wheel and from a git URL, outside the checkout, and reach a report with each
# command: `make test-install`. The git URL sees committed work only.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$root/.venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$work" "$root"

for source in "file://$(ls "$work"/*.whl)" "git+file://localhost$root"; do
  cd "$(mktemp -d "$work/user.XXXX")"
  "$root/.venv/bin/python" -m venv env
  env/bin/pip install --quiet "composcope @ $source"
  env/bin/python - <<'PYTHON'
import importlib.resources, importlib.util, itertools
import numpy as np, pandas as pd

assert not any(map(importlib.util.find_spec, ["torch", "snakemake"]))
assert (importlib.resources.files("composcope") / "py.typed").is_file()
labels = pd.DataFrame(itertools.product(range(4), repeat=3), columns=["a", "b", "c"])
labels.to_csv("labels.csv", index=False)
np.save("embeddings.npy", pd.get_dummies(labels.astype(str)).to_numpy(float))
PYTHON
  env/bin/composcope audit embeddings.npy --labels labels.csv --out out --fail-under r2_raw=0.99
  test -s out/report.html
  { env/bin/composcope run 2>&1 || true; } | grep "'workflow' extra"

  env/bin/pip install --quiet "composcope[workflow] @ $source"
  env/bin/composcope init
  { env/bin/composcope run fetch 2>&1 || true; } | grep -c "'encoders' extra"
  env/bin/composcope run --quiet --config "run={models: [pixels], experiments: []}"
  test -s results/report.html
done

# The lowest versions that pyproject.toml allows, without torch.
cd "$(mktemp -d "$work/lowest.XXXX")"
"$root/.venv/bin/python" -m venv env
env/bin/python - "$root/pyproject.toml" >lowest.txt <<'PYTHON'
import sys, tomllib

with open(sys.argv[1], "rb") as file:
    project = tomllib.load(file)["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["h5ad"]:
    print(requirement.replace(">=", "=="))
PYTHON
env/bin/pip install --quiet --only-binary :all: --requirement lowest.txt "$work"/*.whl
env/bin/python "$root/tests/audit_each_format.py"
echo "All three installations reached their reports."
