#!/usr/bin/env bash
# usage: failures_test.sh PROGRAM MODEL. Non-finite weights and failing outputs end every command.
program=$1 model=$2
# shellcheck source=tests/lm/shell_support.sh
source "$(dirname "${BASH_SOURCE[0]}")/shell_support.sh"

echo "It was a dark night" >text
echo '{"context": "It was", "choices": [" a", " b"], "answer": 0, "text": "It was"}' >task
echo '{"context": "It was", "answer": "a"}' >prompts
commands=("generate --prompt It --max-tokens 1000000000" "score text" "routing text --json"
  "choice task" "last-word task" "recall prompts --max-tokens 2")
train="train text --valid text --steps 1 --batch 1 --context 8 --out new"

# copy_model NAME BF16_BYTES: the copy has that value in all of its last tensor, the final norm.
copy_model() {
  cp -r "$model" "$1"
  truncate --size=-256 "$1/model.safetensors"
  for _ in {1..128}; do printf '%b' "$2"; done >>"$1/model.safetensors"
}
copy_model nan '\xc0\x7f'
copy_model overflow '\x7f\x7f' # finite weights that give non-finite logits

run_lm() {
  local arguments
  read -ra arguments <<<"$2"
  "$program" "$1" "${arguments[@]}"
}
run_with_full_output() { run_lm "$model" "$1" >/dev/full; }

for command in "${commands[@]}" "$train" "quantize --weights f32 --out new"; do
  expect_failure "tensor model.norm.weight is not finite: element 0 is nan" run_lm nan "$command"
done
for command in "${commands[@]}" "$train"; do
  expect_failure "not finite" run_lm overflow "$command"
done
[[ ! -e new ]]
for command in "${commands[@]}" --help; do
  expect_failure "standard output: cannot be written: No space left" run_with_full_output "$command"
done
