# Reads the text of a config.json within the limits, and reports errors in it.
#
# The functions take `json` (the file's text) and `config` (its path) from the calling scope. Text
# from the file is always quoted and never goes through a macro or a list, where CMake would evaluate
# or split it.

function(_msgla_fail cause)
  string(REGEX REPLACE "[\r\n]+ *" " " line "${config}: ${cause}")
  # The leading space keeps CMake from wrapping the line.
  message(FATAL_ERROR " ${line}")
endfunction()

function(_msgla_reject key reason)
  string(JSON value ERROR_VARIABLE missing GET_RAW "${json}" "${key}")
  if(missing)
    set(value "missing")
  endif()
  _msgla_fail("${key} is ${value}, but ${reason}")
endfunction()

# CMake aborts on JSON that nests deeply.
function(_msgla_check_nesting)
  string(REGEX REPLACE "\\\\." "" brackets "${json}")
  string(REGEX REPLACE "\"[^\"]*\"|[^][{}\"]+" "" brackets "${brackets}")
  string(REPLACE "{" "[" brackets "${brackets}")
  string(REPLACE "}" "]" brackets "${brackets}")
  foreach(level RANGE 1 64)
    string(REPLACE "[]" "" brackets "${brackets}")
  endforeach()
  string(REPEAT "\\[" 65 unclosed)
  if(brackets MATCHES "\\[]|${unclosed}")
    _msgla_fail("nests more than 64 levels")
  endif()
endfunction()

# Sets `json`.
function(_msgla_read_json)
  if(NOT EXISTS "${config}" OR IS_DIRECTORY "${config}")
    _msgla_fail("there is no such file")
  endif()
  file(SIZE "${config}" size)
  file(READ "${config}" start LIMIT 2 HEX)
  if(size GREATER 1000000) # each look-up parses the entire text again
    _msgla_fail("has ${size} bytes, over the limit of 1000000")
  elseif(start MATCHES "fffe|feff")
    _msgla_fail("is UTF-16; save it as UTF-8")
  endif()
  file(READ "${config}" json)
  _msgla_check_nesting()
  string(JSON type ERROR_VARIABLE error TYPE "${json}")
  if(error)
    _msgla_fail("is not valid JSON: ${error}")
  elseif(NOT type STREQUAL "OBJECT")
    _msgla_fail("is not a JSON object")
  endif()
  set(json "${json}" PARENT_SCOPE)
endfunction()
