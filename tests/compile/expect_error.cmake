# Checks that compiling gives exactly one error, which matches ERROR; or none if ERROR is empty.
#
#   cmake "-DCOMPILE=<command as a list>" -DERROR=<regex> -P expect_error.cmake

cmake_minimum_required(VERSION 4.4)
set(ENV{LC_ALL} C)
execute_process(COMMAND ${COMPILE} RESULT_VARIABLE status ERROR_VARIABLE log)

if(ERROR STREQUAL "")
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "Expected no error:\n${log}")
  endif()
  return()
endif()

string(REGEX MATCHALL "error:" errors "${log}")
list(LENGTH errors error_count)
if(NOT error_count EQUAL 1 OR NOT log MATCHES "error:[^\n]*${ERROR}")
  message(FATAL_ERROR "Expected one error matching `${ERROR}`, got ${error_count}:\n${log}")
endif()
