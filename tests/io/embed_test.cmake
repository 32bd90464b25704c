# Tests that msgla_embed reruns when a library header changes, and only then:
#
#   cmake -DWORK=<scratch directory> [-DOPTIONS=<list>] -P embed_test.cmake
#
# The build rules are the real ones. embed.cpp and its one header are mocks, which compile quickly.

cmake_minimum_required(VERSION 4.4)
cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../..")
if(NOT WORK)
  message(FATAL_ERROR "Pass -DWORK=<scratch directory>")
endif()
cmake_path(ABSOLUTE_PATH WORK)
set(work "${WORK}/embed project")
file(REMOVE_RECURSE "${work}")

file(COPY "${root}/cmake" "${root}/include" DESTINATION "${work}")
file(COPY "${root}/examples/lm/demo-model/config.json" DESTINATION "${work}/model")
file(WRITE "${work}/cmake/embed/embed.cpp" [[
#include <cstdio>
#include <msgla/backend/layout.hpp>
int main(int, char** argv) {
  std::fprintf(std::fopen(argv[3], "w"), "int get_layout() { return %d; }\n", layout);
}
]])
file(WRITE "${work}/firmware.cpp" [[
#include <cstdio>
int get_layout();
int main() { std::printf("%d", get_layout()); }
]])
file(WRITE "${work}/CMakeLists.txt" [[
cmake_minimum_required(VERSION 4.4)
project(firmware LANGUAGES CXX)
include(cmake/MsglaEmbed.cmake)
add_library(msgla::msgla INTERFACE IMPORTED)
target_include_directories(msgla::msgla INTERFACE "${PROJECT_SOURCE_DIR}/include")
add_executable(firmware firmware.cpp)
msgla_embed(firmware CHECKPOINT model NAME model)
]])

# Sets `output` to the standard output of a command, which must succeed.
function(run_command)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${work}" OUTPUT_VARIABLE output
                  COMMAND_ERROR_IS_FATAL ANY)
  return(PROPAGATE output)
endfunction()

run_command("${CMAKE_COMMAND}" -S . -B build ${OPTIONS})
foreach(layout 1 2)
  file(WRITE "${work}/include/msgla/backend/layout.hpp" "constexpr int layout = ${layout};\n")
  run_command("${CMAKE_COMMAND}" --build build)
  if(NOT output MATCHES "Embedding the weights")
    message(FATAL_ERROR "Expected the rule to run for layout ${layout}, got:\n${output}")
  endif()
  run_command("${work}/build/firmware")
  if(NOT output STREQUAL layout)
    message(FATAL_ERROR "Expected weights in layout ${layout}, got layout ${output}")
  endif()
endforeach()

run_command("${CMAKE_COMMAND}" --build build)
if(output MATCHES "Embedding the weights")
  message(FATAL_ERROR "The rule ran although no file changed:\n${output}")
endif()
