#!/usr/bin/env bash
# usage: train_test.sh PROGRAM MODEL TEXT. A run that is stopped or killed resumes to the same bits.
program=$1 model=$2 text=$3
# shellcheck source=tests/lm/shell_support.sh
source "$(dirname "${BASH_SOURCE[0]}")/shell_support.sh"

mkdir untrained
cp "$model/config.json" untrained

options=(--steps 60 --batch 3 --per-pass 2 --context 70 --lr 3e-3 --save-every 25 --valid "$text")
train() { "$program" untrained train "$text" "${options[@]}" "$@"; }

# stop_with_signal SIGNAL DIRECTORY: the signal comes after the first 30 steps.
stop_with_signal() {
  "$program" untrained train "$text" "${options[@]}" --out "$2" &
  until grep -qs '^30,' "$2/log.csv"; do kill -0 $!; done
  kill "-$1" $! || true # it may just have finished
  wait $! || head -1
}

train --out complete
awk -F, 'NR == 2 { first = $2 } END { exit !(NR == 61 && first > 5 && $2 < 3 && $6 < 3) }' complete/log.csv
"$program" complete generate --prompt "The" --max-tokens 5

for signal in INT KILL; do
  stop_with_signal "$signal" "$signal"
  "$program" "$signal" score "$text"
  train --out "$signal" --resume --recompute
  cmp complete/model.safetensors "$signal/model.safetensors"
  cmp complete/log.csv "$signal/log.csv"
done

expect_failure "complete: already exists" train --out complete
expect_failure "was trained with --batch 3, not 4" train --out complete --resume --batch 4
expect_failure "training.safetensors: cannot be read" train --out missing --resume
expect_failure "a window needs 100001" train --out new --context 100000
# The limit has room for model.safetensors, but not for training.safetensors.
train_without_space() { (ulimit -f 6000 && train --out complete --overwrite); }
expect_failure "cannot be written: File too large" train_without_space
diff -r complete KILL

# These runs never reach a scheduled save.
endless=(untrained train "$text" --steps 1000000 --save-every 1000000 --batch 1 --context 8)
start_endless_run() { env --default-signal=HUP "$program" "${endless[@]}" "$@" & }
wait_for_first_step() { until grep -qs '^1,' "$1"; do kill -0 $!; done; }

start_endless_run --out complete --overwrite
wait_for_first_step complete/log.csv.partial
expect_failure "complete: is in use by another run" train --out complete --overwrite
kill -KILL $!
wait $! || rm complete/log.csv.partial
diff -r complete KILL

start_endless_run --out hangup 2>hangup.log
wait_for_first_step hangup/log.csv
kill -HUP $!
wait $! || grep "and saved; continue with --resume" hangup.log
grep "training from scratch" hangup.log

# The reader of standard error has exited, or the disk of a log is full.
count_saved_steps() { grep -aom1 '"steps":"[0-9]*' "$1/training.safetensors" | tr -dc 0-9; }
mkfifo closed
exec {reader}<>closed
exec {writer}>closed {reader}<&-
"$program" "${endless[@]}" --out pipe 2>&"$writer" || true
"$program" "${endless[@]}" --out full 2>/dev/full || true
for directory in hangup pipe full; do (($(count_saved_steps $directory) > 0)); done
ln -sf /dev/full full/log.csv
expect_failure "log.csv: cannot be written: No space left" "$program" "${endless[@]}" --out full --resume

mkdir many
for i in {1..300}; do echo "file number $i" >"many/$i"; done
(ulimit -n 256 && "$program" untrained train many/* <(echo "a pipe too") --steps 1 --context 8 --out many-out)

printf '\x01\x00\x02\x00\x03\x00' >ids.bin
"$program" "$model" train ids.bin ids.bin --steps 1 --context 2 --out complete --overwrite
[[ $(wc -l <complete/log.csv) == 2 ]]
for command in score routing; do "$program" complete $command ids.bin | grep -x 'tokens: 3'; done
printf '\x00\x01' >>ids.bin
expect_failure "token 256 at position 3" "$program" untrained train ids.bin --steps 1 --context 2 --out new
[[ ! -e new ]]
