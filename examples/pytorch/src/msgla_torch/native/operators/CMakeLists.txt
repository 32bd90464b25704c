# Builds the shared library of the operators, which depends on PyTorch's version but on no config.
cmake_minimum_required(VERSION 4.4)
project(msgla_torch_operators LANGUAGES CXX)

set(TORCH_DIRECTORY "" CACHE PATH "The directory of the Python package torch")
set(TORCH_VERSION "" CACHE STRING "Its version, which is part of the cache key")

# PyTorch's own CMake package would require the CUDA toolkit.
add_library(operators MODULE operators.cpp)
target_include_directories(operators SYSTEM PRIVATE "${TORCH_DIRECTORY}/include")
target_link_libraries(operators PRIVATE "${TORCH_DIRECTORY}/lib/libtorch_cpu.so"
                                        "${TORCH_DIRECTORY}/lib/libc10.so")
# PyTorch's headers are C++20, and g++ may be as old as nvcc requires.
target_compile_options(operators PRIVATE -std=c++20 -Wall -Wextra -Wshadow)
# Users wait for this build, whose code only prepares calls. GCC collects no garbage below 2 GB.
target_compile_options(operators PRIVATE
  "$<$<CONFIG:>:-O1;-DNDEBUG;$<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=2000000>>")
set_target_properties(operators PROPERTIES CXX_SCAN_FOR_MODULES OFF CXX_VISIBILITY_PRESET hidden
                                           SKIP_BUILD_RPATH ON)
