# Compiles the code in README.md and docs/, straight from the Markdown. Errors name its lines.
#
#   cmake -S tests/docs -B build/docs && cmake --build build/docs && ctest --test-dir build/docs
#
# A C++ or CMake block whose first line is a comment with a file's name is that file, in a project
# for its page. Any other C++ block is the body of a function, which may use what context.hpp
# declares for its page. Those that mention Cuda are compiled only if there is a CUDA toolkit.

cmake_minimum_required(VERSION 4.4)
project(docs LANGUAGES CXX)
enable_testing()
file(REAL_PATH ../.. root)

# Does not touch a file that already has this text.
function(write_if_changed path text)
  file(CONFIGURE OUTPUT "${path}" CONTENT "@text@" @ONLY)
endfunction()

# Writes the page's files under pages/, and appends its other C++ to cpp_functions or cu_functions.
function(extract_snippets page)
  cmake_path(GET page STEM stem)
  string(MAKE_C_IDENTIFIER "${stem}" name)
  file(READ "${page}" remaining)
  set(line 1)
  while(remaining MATCHES "```(cpp|cmake)\n([^`]*(`[^`]+)*)```")
    set(block "${CMAKE_MATCH_0}")
    set(language ${CMAKE_MATCH_1})
    set(code "${CMAKE_MATCH_2}")
    # Advances past the block's opening line.
    string(FIND "${remaining}" "${block}" start)
    string(LENGTH "```${language}\n" opening)
    math(EXPR start "${start} + ${opening}")
    string(SUBSTRING "${remaining}" 0 ${start} consumed)
    string(SUBSTRING "${remaining}" ${start} -1 remaining)
    string(REGEX REPLACE "[^\n]" "" newlines "${consumed}")
    string(LENGTH "${newlines}" line_count)
    math(EXPR line "${line} + ${line_count}")

    set(origin "")
    if(language STREQUAL "cpp")
      set(origin "#line ${line} \"${page}\"\n")
    endif()
    if(code MATCHES "^(//|#) ([A-Za-z_]+\\.(cpp|txt))\n")
      write_if_changed("${PROJECT_BINARY_DIR}/pages/${name}/${CMAKE_MATCH_2}" "${origin}${code}")
    elseif(language STREQUAL "cpp")
      set(kind cpp)
      if(code MATCHES "Cuda")
        set(kind cu)
      endif()
      string(APPEND ${kind}_functions
             "namespace ${name}_md {\nvoid line_${line}() {\n${origin}${code}}\n}\n")
    endif()
  endwhile()
  return(PROPAGATE cpp_functions cu_functions)
endfunction()

file(GLOB pages CONFIGURE_DEPENDS "${root}/README.md" "${root}/docs/*.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
foreach(page IN LISTS pages)
  extract_snippets("${page}")
endforeach()

# The README's project fetches msgla. The demo model replaces the model that the README trains.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror>")
set(FETCHCONTENT_SOURCE_DIR_MSGLA "${root}")
file(COPY "${root}/examples/lm/demo-model/" DESTINATION pages/embedded/small)
foreach(name README embedded)
  add_subdirectory("${PROJECT_BINARY_DIR}/pages/${name}" ${name})
endforeach()
add_test(NAME README COMMAND app)
add_test(NAME embedded COMMAND firmware)
set_tests_properties(README PROPERTIES PASS_REGULAR_EXPRESSION "^-?[0.]*[1-9]")
set_tests_properties(embedded PROPERTIES PASS_REGULAR_EXPRESSION "next byte is 117\n") # u, after q

find_package(Python3 3.11 REQUIRED)
add_test(NAME names_and_links COMMAND Python3::Interpreter "${PROJECT_SOURCE_DIR}/check_docs.py")
add_test(NAME results_in_sync COMMAND Python3::Interpreter "${root}/bench/report.py" --check)

# Further arguments are compiler options.
function(check_functions kind library)
  set(source "${PROJECT_BINARY_DIR}/functions.${kind}")
  write_if_changed("${source}" "#include \"context.hpp\"\n${${kind}_functions}")
  add_library(${kind}_functions OBJECT "${source}")
  target_include_directories(${kind}_functions PRIVATE .)
  target_link_libraries(${kind}_functions PRIVATE ${library} msgla::io)
  target_compile_options(${kind}_functions PRIVATE ${ARGN})
endfunction()

check_functions(cpp msgla::msgla -fsyntax-only -Wno-unused)
if(TARGET msgla::cuda)
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
  set(CMAKE_CUDA_ARCHITECTURES 80-virtual)
  enable_language(CUDA)
  check_functions(cu msgla::cuda --fdevice-syntax-only)
endif()
