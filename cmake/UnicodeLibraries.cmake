# The optional dependencies of msgla::byte_level_bpe. They are compiled libraries, so they are
# never fetched, and Debian 12 ships no CMake package for either.

function(_msgla_find_library target header library)
  if(TARGET ${target})
    return()
  endif()
  find_path(MSGLA_${library}_INCLUDE_DIR ${header})
  find_library(MSGLA_${library}_LIBRARY ${library})
  if(MSGLA_${library}_INCLUDE_DIR AND MSGLA_${library}_LIBRARY)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE "${MSGLA_${library}_INCLUDE_DIR}")
    target_link_libraries(${target} INTERFACE "${MSGLA_${library}_LIBRARY}")
  endif()
endfunction()

# Defines msgla::pcre2 and msgla::utf8proc, each if its library is installed.
function(_msgla_find_unicode_libraries)
  if(NOT CMAKE_SYSTEM_NAME MATCHES "^Generic") # bare metal
    _msgla_find_library(msgla::pcre2 pcre2.h pcre2-8)
    _msgla_find_library(msgla::utf8proc utf8proc.h utf8proc)
  endif()
endfunction()
