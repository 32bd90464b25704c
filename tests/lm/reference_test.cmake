# The demo model's loss on an entire novel must be between LOW and HIGH.

cmake_minimum_required(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/program.cmake")

if("$ENV{MSGLA_TEST_DATA}" STREQUAL "")
  message(NOTICE "MSGLA_TEST_DATA is not set")
  return()
endif()

run_program("${MODEL}" score "$ENV{MSGLA_TEST_DATA}/text/valid.txt" --json)
string(JSON tokens GET "${out}" tokens)
string(JSON loss GET "${out}" mean_nll)
expect_equal("${tokens}" 359599)
expect_between(${loss} ${LOW} ${HIGH})

# The paper's code recorded 0.378901 and 0.286247.
string(JSON fine GET "${out}" mean_route 0)
string(JSON coarse GET "${out}" mean_route 2)
expect_between(${fine} 0.3779 0.3799)
expect_between(${coarse} 0.2852 0.2872)
