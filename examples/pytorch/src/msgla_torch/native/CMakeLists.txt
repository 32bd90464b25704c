# Builds the kernel libraries that library.py loads, each for one config and backend.
cmake_minimum_required(VERSION 4.4)
project(msgla_torch LANGUAGES CXX)

set(BACKEND Cpu CACHE STRING "Cpu, Cuda or CudaF32")
set(LAYER_CONFIG "" CACHE FILEPATH "For the layer: its config.json")
set(KEY_DIM "" CACHE STRING "For the operator: key channels of a head")
set(VALUE_DIM "" CACHE STRING "For the operator: value channels of a head")
# Off for users: a newer compiler's new warning must not fail their build.
option(MSGLA_WARNINGS_AS_ERRORS "Treat warnings as errors" OFF)

if(NOT BACKEND STREQUAL "Cpu")
  set(MSGLA_BUILD_CUDA ON)
  find_package(CUDAToolkit REQUIRED)
  set_source_files_properties(gla.cpp layer.cpp PROPERTIES LANGUAGE CUDA)
endif()
add_subdirectory(msgla)
include(msgla/cmake/ProjectTargets.cmake)

# Users wait for this build. -O2 would be shorter still, but slows training at width 32 by 20%.
function(reduce_compile_time target)
  # nvcc compiles the same sources, so they are C++20, whose standard headers are smaller.
  set(options -std=c++20)
  # Not in a build that is checked: clang-tidy rejects GCC's options.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT MSGLA_WARNINGS_AS_ERRORS)
    list(APPEND options -Wno-all -Wno-extra) # build.py discards warnings
    list(APPEND options -fvect-cost-model=very-cheap) # the kernels are vectorized by hand
    list(APPEND options --param=ggc-min-heapsize=2000000) # no garbage collection below 2 GB
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")
endfunction()

function(add_binding name)
  add_library(${name} MODULE ${name}.cpp)
  target_compile_definitions(${name} PRIVATE BACKEND=${BACKEND} ${ARGN})
  # One process loads many of these, and they must not share their static variables.
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden
                                           CUDA_VISIBILITY_PRESET hidden)
  if(MSGLA_BUILD_CUDA)
    target_link_libraries(${name} PRIVATE msgla::cuda)
  else()
    target_link_libraries(${name} PRIVATE msgla::msgla -fopenmp)
    target_compile_options(${name} PRIVATE -fopenmp -DEIGEN_DONT_PARALLELIZE)
  endif()
  msgla_configure_target(${name})
  reduce_compile_time(${name})
endfunction()

if(LAYER_CONFIG)
  add_binding(layer)
  msgla_add_config(layer CONFIG "${LAYER_CONFIG}" NAME LayerConfig HEADER config.hpp)
endif()
if(KEY_DIM)
  add_binding(gla KEY_DIM=${KEY_DIM} VALUE_DIM=${VALUE_DIM})
endif()
