# A quantized directory gives what quantizing at load gives, and is never overwritten.

cmake_minimum_required(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/program.cmake")

file(WRITE "${WORK}/text" "It was a dark night, and the captain was a stranger to the stars.")
run_program("${MODEL}" score text --json)
set(at_load "${out}")

run_program("${MODEL}" quantize --weights int8 --out "small model")
expect_match("${err}" "^wrote [0-9]+ bytes of int8 weights to small model\n$")
run_program("small model" score text --json)
expect_equal("${out}" "${at_load}")

expect_rejection("small model: already exists" "${MODEL}" quantize --weights int8 --out "small model")
file(APPEND "${WORK}/small model/model.safetensors" "more")
expect_rejection("model.safetensors: has 4 bytes after" "small model" score text)
