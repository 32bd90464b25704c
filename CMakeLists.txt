cmake_minimum_required(VERSION 4.4)
project(
  msgla
  VERSION 0.2.0
  SPDX_LICENSE MIT
  DESCRIPTION "Multi-Scale Gated Linear Attention"
  LANGUAGES CXX)

include(GNUInstallDirs)
include(cmake/MsglaAddConfig.cmake)
include(cmake/MsglaDispatch.cmake)
include(cmake/MsglaEmbed.cmake)
include(cmake/Dependencies.cmake)
include(cmake/UnicodeLibraries.cmake)

set(threads "")
if(NOT CMAKE_SYSTEM_NAME MATCHES "^Generic") # bare metal has neither
  find_package(Threads REQUIRED)
  find_package(CUDAToolkit QUIET)
  set(threads "$<BUILD_INTERFACE:Threads::Threads>")
endif()
find_package(nlohmann_json 3.11 CONFIG QUIET)

# A parent project downloads nlohmann/json only if it asks for msgla::io.
if(PROJECT_IS_TOP_LEVEL OR TARGET nlohmann_json::nlohmann_json)
  set(io_by_default ON)
else()
  set(io_by_default OFF)
endif()

option(MSGLA_WITH_IO "Offer msgla::io, which needs nlohmann/json" ${io_by_default})
option(MSGLA_INSTALL "Install the headers and the CMake package" ${PROJECT_IS_TOP_LEVEL})
option(MSGLA_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(MSGLA_FULL_TESTS "Also test the CPU's smaller weights, recall, and an outside project" ON)
option(MSGLA_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(MSGLA_BUILD_BENCH "Build the benchmarks" OFF)
option(MSGLA_BUILD_CUDA "Build the tests, examples and benchmarks for CUDA too" OFF)

# Adds the header-only target msgla::<name>. Further arguments are its dependencies. The headers are
# C++20 because nvcc 13.0 and the compilers for firmware must read them.
function(_msgla_add_library target name)
  add_library(${target} INTERFACE)
  add_library(msgla::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                                                 "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_link_libraries(${target} INTERFACE ${ARGN})
endfunction()

msgla_require_eigen()
_msgla_add_library(msgla msgla Eigen3::Eigen ${threads}
                   "$<INSTALL_INTERFACE:$<TARGET_NAME_IF_EXISTS:Threads::Threads>>")

if(MSGLA_WITH_IO OR MSGLA_BUILD_TESTS OR MSGLA_BUILD_EXAMPLES)
  msgla_require_json()
  _msgla_add_library(msgla_io io nlohmann_json::nlohmann_json)
  _msgla_find_unicode_libraries()
  if(TARGET msgla::pcre2 AND TARGET msgla::utf8proc)
    _msgla_add_library(msgla_byte_level_bpe byte_level_bpe msgla::io msgla::pcre2 msgla::utf8proc)
  endif()
endif()

if(CUDAToolkit_FOUND)
  _msgla_add_library(msgla_cuda cuda CUDA::cudart CUDA::cublasLt)
  target_compile_features(msgla_cuda INTERFACE cuda_std_20)
endif()

if(MSGLA_INSTALL)
  include(cmake/Install.cmake)
endif()

if(MSGLA_BUILD_TESTS OR MSGLA_BUILD_EXAMPLES OR MSGLA_BUILD_BENCH)
  include(cmake/ProjectTargets.cmake)
  msgla_require_current_compiler()
endif()
if(MSGLA_BUILD_EXAMPLES)
  add_subdirectory(examples/lm)
  add_subdirectory(examples/quantize)
  if(MSGLA_CURRENT_COMPILER)
    add_subdirectory(examples/recall)
  endif()
  if(MSGLA_BUILD_CUDA)
    add_subdirectory(examples/serve)
  endif()
endif()
if(MSGLA_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(MSGLA_BUILD_BENCH)
  msgla_require_benchmark()
  add_subdirectory(bench)
endif()
