# The tests of the kernels, the models and the checkpoints, in a consumer's project, for another
# compiler, standard library or operating system. .ci/portability builds it.

cmake_minimum_required(VERSION 4.4)
project(platform LANGUAGES CXX)
enable_testing()

set(KERNELS portable CACHE STRING "The `instruction_set` that the flags must select")
set(MSGLA_WITH_IO ON)
add_subdirectory(../../.. msgla)
msgla_require_doctest()
file(REAL_PATH ../.. tests)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-Wall -Wextra -Wshadow "$<$<CXX_COMPILER_ID:Clang>:-Wno-c2y-extensions>")
add_compile_definitions(MSGLA_TEST_BACKEND=Cpu "MSGLA_TEST_INSTRUCTION_SET=\"${KERNELS}\"")
include_directories("${tests}")
link_libraries(msgla::msgla msgla::io doctest::doctest)
add_library(main OBJECT "${tests}/main.cpp" "${tests}/support/allocations.cpp")

set(filters --test-suite-exclude=reference,large)
if(EMSCRIPTEN) # it has threads only with -pthread
  list(APPEND filters "--test-case-exclude=*thread count*")
endif()

# Further arguments are files in `directory`, which also has their fixtures.
function(add_test_program name directory)
  list(TRANSFORM ARGN PREPEND "${tests}/${directory}/")
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE main)
  target_compile_definitions(${name} PRIVATE "MSGLA_TEST_FIXTURES=\"${tests}/${directory}\""
                                             DOCTEST_COUNTER=__COUNTER__)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  add_test(NAME ${name} COMMAND ${name} ${filters})
endfunction()

add_test_program(kernels backends gemm_test.cpp gla_test.cpp)
add_test_program(models backends layer_test.cpp model_test.cpp generation_test.cpp
                 saved_state_test.cpp)
add_library(continuation OBJECT "${tests}/backends/cpu_continuation.cpp")
target_link_libraries(models PRIVATE continuation)
add_test_program(checkpoints io load_test.cpp packed_test.cpp safetensors_test.cpp)
