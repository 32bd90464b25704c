#!/usr/bin/env bash
# The measurements against NumPy, their plots, and a tiny study. python3 needs matplotlib.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
run=$root/run model=$root/examples/lm/demo-model text=$root/docs/checkpoints.md
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

python3 "$root/tests/lm/numpy_check.py" "$model" "$text" --weights f32

# A second call adds a seed, and does not repeat the first one's run.
study=(study "$text" "$text" --out study --only "1,2,4" --steps 12 --batch 2 --context 64
  --recall-batch 2)
"$run" "${study[@]}" --seeds 1
touch study/1,2,4/text-0/marker
"$run" "${study[@]}" --seeds 2 | tee table
[[ -e study/1,2,4/text-0/marker ]]
grep -Eq '^\| 1,2,4 \| 2 \| [34]\.[0-9]+ ± ' table
python3 "$root/examples/study/study_table.py" study/study.json | cmp - table
[[ $("$run" "${study[@]}" --steps 13 2>&1 || true) == *"was made with steps 12, not 13" ]]

# A study that lost its results in a crash takes no training step again.
touch study/1,2,4/text-1/marker
python3 -c 'import json, sys; print(json.dumps(json.load(sys.stdin) | {"runs": []}))' \
  <study/study.json >without-runs.json
mv without-runs.json study/study.json
"$run" "${study[@]}" --seeds 2 | cmp - table
[[ -e study/1,2,4/text-1/marker ]]
[[ $(flock study "$run" "${study[@]}" 2>&1 || true) == *"is in use by another study" ]]

echo "too short" >short.txt
failure=$("$run" study short.txt "$text" --out failed --only "1,2,4" 2>&1 | grep -v ' runs$' || true)
[[ $failure == "study: train failed for failed/1,2,4/config: short.txt: has 10 tokens"*"--context" ]]
echo "modified" >short.txt
failure=$("$run" study short.txt "$text" --out failed --only "1,2,4" 2>&1 || true)
[[ $failure == "study: short.txt has changed since"* ]]

"$run" lm "$model" score "$text" --weights f32 --by-position --json >position.json
"$run" lm "$model" routing "$text" --weights f32 --json >routing.json
"$run" plot position position.json --out position.svg
"$run" plot routing routing.json --out routing.svg
"$run" plot training study/1,2,4/text-?/log.csv --labels first second --out training.svg
grep -q Perplexity position.svg
grep -q "Scale 4" routing.svg
grep -q second training.svg
[[ $("$run" plot routing position.json --out wrong.svg 2>&1 || true) == *"is not the output of"* ]]
for command in plot study; do
  [[ $("$run" "$command" --loud 2>&1 | wc -l) == 1 ]]
done
