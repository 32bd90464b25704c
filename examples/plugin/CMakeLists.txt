# A standalone project: a shared library with a C interface, which runs at full speed on any CPU of
# its architecture. docs/building.md describes it.

cmake_minimum_required(VERSION 4.4)
project(plugin LANGUAGES C CXX)

set(COMPLETER_INSTRUCTION_SETS "" CACHE STRING "For msgla_dispatch; if empty, all")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_subdirectory(../.. msgla)

add_library(novels STATIC)
target_link_libraries(novels PUBLIC msgla::msgla)
msgla_embed(novels CHECKPOINT ../lm/demo-model NAME novels WEIGHTS int8)

add_library(completer SHARED)
target_link_libraries(completer PRIVATE novels)
msgla_dispatch(completer SOURCES completer.cpp INSTRUCTION_SETS ${COMPLETER_INSTRUCTION_SETS})
target_link_options(completer PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/exports.map")

add_executable(host host.c)
target_link_libraries(host PRIVATE completer)

# The same for this CPU alone, which bench/dispatch.py compares it with.
add_library(completer_native SHARED EXCLUDE_FROM_ALL completer.cpp)
target_link_libraries(completer_native PRIVATE novels)
target_compile_options(completer_native PRIVATE -march=native -mtune=generic)
target_link_options(completer_native PRIVATE "$<TARGET_PROPERTY:completer,LINK_OPTIONS>")
