# A project that uses msgla only as a dependency.

cmake_minimum_required(VERSION 4.4)
project(consumer LANGUAGES CXX)
enable_testing()

set(REPOSITORY "" CACHE STRING "Fetch msgla from this git URL, instead of finding it installed")
option(USE_IO "Load a checkpoint" ON)
option(USE_CUDA "Link a program of C++ and CUDA files" OFF)

set(CMAKE_CXX_STANDARD 20)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

# flags_before and flags_after are never built: the test compares their compile commands.
file(TOUCH "${PROJECT_BINARY_DIR}/flags_before.cpp" "${PROJECT_BINARY_DIR}/flags_after.cpp")
add_library(flags_before OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/flags_before.cpp")
set(settings_before "${CMAKE_BUILD_TYPE} ${CMAKE_CXX_FLAGS}")

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(msgla GIT_REPOSITORY "${REPOSITORY}" GIT_TAG main)
  FetchContent_MakeAvailable(msgla)
else()
  find_package(msgla 0.2 REQUIRED)
endif()

if(NOT settings_before STREQUAL "${CMAKE_BUILD_TYPE} ${CMAKE_CXX_FLAGS}")
  message(FATAL_ERROR "msgla changed this project's build type or flags")
endif()
add_library(flags_after OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/flags_after.cpp")
target_link_libraries(flags_after PRIVATE msgla::msgla $<TARGET_NAME_IF_EXISTS:msgla::io>
                                          $<TARGET_NAME_IF_EXISTS:msgla::cuda>)

add_executable(layer_only layer_only.cpp)
target_link_libraries(layer_only PRIVATE msgla::msgla)
msgla_add_config(layer_only CONFIG config.json NAME Shape)
add_test(NAME layer_only COMMAND layer_only)

# Only configured, to save time: .ci/embedded builds embedded weights.
add_library(embedded OBJECT EXCLUDE_FROM_ALL)
target_link_libraries(embedded PRIVATE msgla::msgla)
msgla_embed(embedded CHECKPOINT . NAME tiny)

if(USE_IO)
  configure_file(config.json checkpoint/config.json COPYONLY)
  add_executable(fixed_names fixed_names.cpp)
  target_link_libraries(fixed_names PRIVATE msgla::msgla msgla::io)
  add_test(NAME fixed_names COMMAND fixed_names)

  add_executable(dispatched)
  target_link_libraries(dispatched PRIVATE msgla::msgla)
  msgla_dispatch(dispatched SOURCES dispatched.cpp INSTRUCTION_SETS sse2 avx2 neon)
  add_test(NAME dispatched COMMAND dispatched)
endif()

if(USE_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES 80)
  enable_language(CUDA)
  add_executable(mixed mixed.cpp mixed.cu)
  target_link_libraries(mixed PRIVATE msgla::msgla msgla::cuda)
endif()
