#!/usr/bin/env bash
# usage: run_builds_test.sh RUN MODEL FORMAT_PROGRAM. What `run` builds, with a mock of CMake.
run=$1 model=$2
export FORMAT_PROGRAM=$3
# shellcheck source=tests/lm/shell_support.sh
source "$(dirname "${BASH_SOURCE[0]}")/shell_support.sh"

mkdir bin cmake
cp "$run" run
cat >cmake/packages.sh <<'END'
print_status() { echo "$1" >&2; }
install_packages() { :; }
require_build_tools() { :; }
END
# It fails if two calls overlap. Each lm program that it builds prints its name and arguments.
cat >bin/cmake <<'END'
#!/usr/bin/env bash
set -e
[[ $1 != -P ]] || exec echo config-id
mkdir busy
sleep "${BUILD_SECONDS:-0}"
if [[ $1 == -S ]]; then
  touch "$4/cmake_install.cmake"
  echo "MSGLA_LM_BYTE_LEVEL_BPE:BOOL=${*: -1}" | sed 's/-D.*=//' >"$4/CMakeCache.txt"
elif [[ $2 == -DMSGLA_LM_BYTE_LEVEL_BPE=* ]]; then
  echo "MSGLA_LM_BYTE_LEVEL_BPE:BOOL=${2#*=}" >"$1/CMakeCache.txt"
elif [[ $1 == --build && ! -e $2/examples/lm/$4 ]]; then
  mkdir -p "$2/examples/lm"
  printf '#!/bin/sh\necho %s "$@"\n' "$4" >"$2/examples/lm/$4"
  [[ $4 != lm_prerequisites ]] || ln -sf "$FORMAT_PROGRAM" "$2/examples/lm/lm_weight_format"
  chmod +x "$2/examples/lm/$4"
fi
rmdir busy
END
chmod +x bin/cmake
PATH=$work/bin:$PATH

BUILD_SECONDS=0.1 ./run lm "$model" score text &
BUILD_SECONDS=0.1 ./run lm "$model" score text
wait $!

# The model's tensors are BF16, but only the f32 program trains.
[[ $(./run lm "$model" --threads 2 score train) == "lm_cpu_bf16 $model --threads 2 score train" ]]
expected="lm_cpu_f32 $model --threads 2 train text"
[[ $(./run lm "$model" train text --threads 2) == "$expected" ]]
[[ $(./run lm "$model" --threads 2 train text) == "$expected" ]]
[[ $(./run lm --threads 2 --backend cpu "$model" train text) == "$expected" ]]
[[ $(./run lm "$model" --threads=2 train text) == lm_cpu_f32* ]]
[[ $(./run lm "$model" quantize --weights int4 --calibration text) == lm_cpu_calibrate*"--calibration text" ]]
[[ $(./run lm "$model" quantize --weights int4 --out=--calibration) == lm_cpu_int4* ]]

# Byte-level BPE is compiled once a model of this config needs it.
cache=build/lm-cpu-config-id/CMakeCache.txt
[[ $(<$cache) == *=OFF ]]
mkdir byte-level
cp "$model/config.json" byte-level
echo '{"decoder": {"type": "ByteLevel"}}' >byte-level/tokenizer.json
./run lm byte-level score text
[[ $(<$cache) == *=ON ]]
