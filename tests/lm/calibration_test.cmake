# quantize --calibration: PROGRAM is lm_cpu_calibrate, and SCORER is lm_cpu_int4.

cmake_minimum_required(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/program.cmake")

set(calibrate quantize --weights int4 --calibration)
file(WRITE "${WORK}/short" "It was a dark night.")
string(REPEAT "It was a dark night, and the captain was a stranger to the stars. " 20 text)
file(WRITE "${WORK}/text" "${text}")

foreach(thread_count 1 2)
  run_program("${MODEL}" ${calibrate} text --steps 3 --threads ${thread_count} --out ${thread_count})
  expect_match("${err}" "wrote [0-9]+ bytes of int4 weights to ${thread_count}\n$")
  file(SHA256 "${WORK}/${thread_count}/model.safetensors" hash_${thread_count})
endforeach()
expect_equal(${hash_1} ${hash_2})

expect_rejection("at least 1024 tokens, got 20" "${MODEL}" ${calibrate} short --out new)
expect_rejection("1: already exists" "${MODEL}" ${calibrate} text --out 1)
expect_rejection("the original checkpoint" 1 ${calibrate} text --out new)
expect_rejection("--steps: must be an integer" "${MODEL}" ${calibrate} text --steps 0 --out new)
expect_rejection("only quantize --calibration" "${MODEL}" score text)
block()
  set(PROGRAM "${SCORER}")
  expect_rejection("lm_cpu_calibrate" "${MODEL}" ${calibrate} text --out new)
endblock()

if("$ENV{MSGLA_TEST_DATA}" STREQUAL "")
  message(NOTICE "MSGLA_TEST_DATA is not set")
  return()
endif()

# On another novel, the loss may be at most 0.6% above the original's 1.226293.
run_program("${MODEL}" ${calibrate} "$ENV{MSGLA_TEST_DATA}/text/second.txt" --out calibrated)
set(PROGRAM "${SCORER}")
run_program(calibrated score "$ENV{MSGLA_TEST_DATA}/text/valid.txt" --json)
string(JSON loss GET "${out}" mean_nll)
message(NOTICE "The calibrated model's loss is ${loss}")
expect_between(${loss} 1.22 1.233651)
