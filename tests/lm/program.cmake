# Runs PROGRAM in the empty directory WORK, for the test scripts in this directory.

file(REMOVE_RECURSE "${WORK}")
file(MAKE_DIRECTORY "${WORK}")

# Sets `out` and `err` to what a successful run prints.
function(run_program)
  execute_process(COMMAND ${EMULATOR} "${PROGRAM}" ${ARGN} WORKING_DIRECTORY "${WORK}"
                  RESULT_VARIABLE status OUTPUT_VARIABLE out ERROR_VARIABLE err)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR " ${ARGN} ended with ${status}:\n ${err}")
  endif()
  return(PROPAGATE out err)
endfunction()

# The run must fail with no result and one line, which matches `cause`.
function(expect_rejection cause)
  execute_process(COMMAND ${EMULATOR} "${PROGRAM}" ${ARGN} WORKING_DIRECTORY "${WORK}"
                  RESULT_VARIABLE status OUTPUT_VARIABLE out ERROR_VARIABLE err)
  if(NOT status EQUAL 1 OR NOT out STREQUAL "" OR NOT err MATCHES "^[^\n]*${cause}[^\n]*\n$")
    message(SEND_ERROR " ${ARGN} must give one line with `${cause}`, but ended with ${status}:\n"
                       " ${out}${err}")
  endif()
endfunction()

function(expect_equal actual expected)
  if(NOT actual STREQUAL expected)
    message(SEND_ERROR " Expected\n ${expected}\n but got\n ${actual}")
  endif()
endfunction()

function(expect_between actual low high)
  if(NOT (actual GREATER low AND actual LESS high))
    message(SEND_ERROR " Expected a number between ${low} and ${high}, but got ${actual}")
  endif()
endfunction()

function(expect_match actual pattern)
  if(NOT actual MATCHES "${pattern}")
    message(SEND_ERROR " Expected a match of\n ${pattern}\n but got\n ${actual}")
  endif()
endfunction()
