# The quantize program packs a feature model, in a directory that loads and is never overwritten.

cmake_minimum_required(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/program.cmake")

foreach(format f32 bf16 int8 int4)
  run_program("${MODEL}" ${format} "${format} model")
  expect_match("${err}" "^wrote [0-9]+ bytes of ${format} weights to ${format} model\n$")
  run_program("${format} model" ${format} "${format} copy")
  file(SHA256 "${WORK}/${format} model/model.safetensors" expected_digest)
  file(SHA256 "${WORK}/${format} copy/model.safetensors" actual_digest)
  expect_equal("${actual_digest}" "${expected_digest}")
endforeach()

expect_rejection("int8 model: already exists" "${MODEL}" int4 "int8 model")
expect_rejection("holds int8 weights, but int4 was requested" "int8 model" int4 new)
expect_rejection("must be f32, bf16, int8 or int4, got f16" "${MODEL}" f16 new)
