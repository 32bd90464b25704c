# Programs of files with different options, on emulated CPUs. .ci/portability builds it.

cmake_minimum_required(VERSION 4.4)
project(mixed LANGUAGES CXX)
enable_testing()
add_subdirectory(../../.. msgla)
add_compile_options(-Wall -Wextra -Werror)
link_libraries(msgla::msgla)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The CPUs for QEMU, and the best `abi_name` that each supports.
if(CMAKE_CXX_COMPILER_ARCHITECTURE_ID STREQUAL "aarch64")
  set(emulator qemu-aarch64 -L /usr/aarch64-linux-gnu)
  set(cpus cortex-a53 neoverse-n1 max)
  set(best_names arm_v8_neon_fma "arm_v8[a-z_]*_dotprod" "arm_v8[a-z_]*_dotprod_bf16")
else()
  set(emulator qemu-x86_64)
  set(cpus Nehalem Haswell)
  set(best_names x86_sse_sse2 x86_v3)
endif()

# Runs `program` on `cpu`. Its output, followed by " exit <status>", must match `expected`.
function(expect_output program cpu expected)
  add_test(NAME ${program}.${cpu}
           COMMAND sh -c "\"$@\" 2>&1; echo \" exit $?\"" - ${emulator} -cpu ${cpu} $<TARGET_FILE:${program}>)
  set_tests_properties(${program}.${cpu} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

# The best variant is listed first, to show that the order does not matter.
set(instruction_sets avx512 avx2 sse2 neon-bf16 neon-dotprod neon)
add_executable(dispatched mixed.cpp)
msgla_dispatch(dispatched SOURCES advance.cpp INSTRUCTION_SETS ${instruction_sets})
target_compile_definitions(dispatched PRIVATE DISPATCH ADVANCE=advance_dispatched)

add_library(lifetime_library STATIC)
msgla_dispatch(lifetime_library SOURCES lifetime.cpp INSTRUCTION_SETS ${instruction_sets})
add_executable(lifetime lifetime_main.cpp)
target_link_libraries(lifetime PRIVATE lifetime_library)

foreach(cpu name IN ZIP_LISTS cpus best_names)
  expect_output(dispatched ${cpu} "<${name}> exit 0")
  string(CONCAT events "(^|\n).initialize..construct ${name} 12..main 13..destroy ${name}."
                ".finalize ${name}. exit 0")
  expect_output(lifetime ${cpu} "${events}")
endforeach()
if(NOT "Nehalem" IN_LIST cpus)
  return()
endif()

add_executable(unsupported lifetime_main.cpp)
msgla_dispatch(unsupported SOURCES lifetime.cpp INSTRUCTION_SETS avx2)
expect_output(unsupported Nehalem "is built for avx2, and this CPU supports none of them")

# Without msgla_dispatch, the linker merges the standard library's functions that are not inlined.
if(NOT CMAKE_BUILD_TYPE MATCHES "^Rel")
  return()
endif()
set(names avx512 avx2 no_heap sse2)
set(options -march=x86-64-v4 -march=x86-64-v3 -DMSGLA_NO_HEAP -march=x86-64)
foreach(name option IN ZIP_LISTS names options)
  add_library(${name} OBJECT advance.cpp)
  target_compile_options(${name} PRIVATE ${option} -DADVANCE=advance_${name})
  add_library(${name}_shared SHARED $<TARGET_OBJECTS:${name}>)
endforeach()
# LTO would merge those functions before it inlines them.
target_compile_options(avx512 PRIVATE -fno-lto)
target_compile_options(avx2 PRIVATE -fno-lto)
add_library(mixed OBJECT mixed.cpp)

foreach(order best_first best_last)
  list(TRANSFORM names APPEND _shared OUTPUT_VARIABLE libraries)
  set(objects ${names} mixed)
  if(order STREQUAL "best_last")
    list(REVERSE libraries)
    list(REVERSE objects)
  endif()
  add_executable(objects_${order})
  target_link_libraries(objects_${order} PRIVATE ${objects})
  add_executable(libraries_${order})
  target_link_libraries(libraries_${order} PRIVATE mixed ${libraries})
  foreach(program objects_${order} libraries_${order})
    expect_output(${program} Nehalem "<x86_sse_sse2><x86_sse_sse2_no_heap> exit 0")
    expect_output(${program} Haswell "<x86_sse_sse2><x86_sse_sse2_no_heap><x86_v3> exit 0")
  endforeach()
endforeach()
