msgla_require_doctest()
configure_file(.clang-tidy .clang-tidy COPYONLY) # for the unified sources

add_library(msgla_test_main OBJECT main.cpp)
target_include_directories(msgla_test_main PUBLIC .)
target_link_libraries(msgla_test_main PUBLIC doctest::doctest)
msgla_configure_target(msgla_test_main)
# Unified files need __COUNTER__ in doctest's names. Clang warns of it, and of doctest 2.4's <ciso646>.
target_compile_definitions(msgla_test_main PUBLIC DOCTEST_COUNTER=__COUNTER__)
target_compile_options(msgla_test_main
                       PUBLIC "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-c2y-extensions;-Wno-cpp>")

if(MSGLA_BUILD_CUDA)
  add_library(msgla_require_gpu OBJECT require_gpu.cpp shared_memory_limit.cpp)
  target_link_options(msgla_require_gpu INTERFACE LINKER:--wrap=cudaDeviceGetAttribute)
  target_link_libraries(msgla_require_gpu PRIVATE doctest::doctest CUDA::cudart)
  msgla_configure_target(msgla_require_gpu)

  add_custom_target(gpu_tests) # builds all that the tests labelled `gpu` need
endif()

# Replaces the list of sources in `variable` by one file that includes them all. Clang's analyzer
# looks into included sources only from a file of this name.
function(unify_sources variable name extension)
  set(includes "")
  foreach(source IN LISTS ${variable})
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    string(APPEND includes "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
  endforeach()
  set(unified "${CMAKE_CURRENT_BINARY_DIR}/UnifiedSource-${name}.${extension}")
  file(CONFIGURE OUTPUT "${unified}" CONTENT "@includes@" @ONLY)
  set(${variable} "${unified}" PARENT_SCOPE)
endfunction()

# msgla_add_test(<name> [GPU] [LARGE] [NO_REFERENCE] [UNIFY] SOURCES ... [LIBRARIES ...]
#                [DEFINITIONS ...])
#
# Builds the doctest program <name>, and adds these tests:
#   <name>            its ordinary cases
#   <name>.reference  unless NO_REFERENCE: its suite "reference", skipped without MSGLA_TEST_DATA
#   <name>.large      with LARGE: its suite "large", which has the label `large`
# A GPU program needs MSGLA_BUILD_CUDA; its tests have the label `gpu`, and are skipped
# without a GPU. It also gets <name>.99kb: its ordinary cases with the shared memory of sm_86.
# UNIFY compiles the sources as one file, and so each template only once.
function(msgla_add_test name)
  cmake_parse_arguments(PARSE_ARGN arg "GPU;LARGE;NO_REFERENCE;UNIFY" ""
                        "SOURCES;LIBRARIES;DEFINITIONS")
  if(arg_UNIFY)
    set(extension cpp)
    if(arg_GPU)
      set(extension cu)
    endif()
    unify_sources(arg_SOURCES ${name} ${extension})
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE msgla_test_main ${arg_LIBRARIES})
  target_compile_definitions(${name} PRIVATE ${arg_DEFINITIONS})
  msgla_configure_target(${name})

  set(tests ${name})
  add_test(NAME ${name} COMMAND ${name} --test-suite-exclude=reference,large)
  if(NOT arg_NO_REFERENCE)
    list(APPEND tests ${name}.reference)
    add_test(NAME ${name}.reference COMMAND ${name} --test-suite=reference)
  endif()
  if(arg_LARGE)
    list(APPEND tests ${name}.large)
    add_test(NAME ${name}.large COMMAND ${name} --test-suite=large)
    set_tests_properties(${name}.large PROPERTIES LABELS large)
  endif()
  if(arg_GPU)
    list(APPEND tests ${name}.99kb)
    add_test(NAME ${name}.99kb COMMAND ${name} --test-suite-exclude=reference,large)
    set_tests_properties(${name}.99kb PROPERTIES ENVIRONMENT MSGLA_TEST_SHARED_BYTES=101376)
  endif()
  set_tests_properties(${tests} PROPERTIES SKIP_RETURN_CODE 77)

  if(arg_GPU)
    target_link_libraries(${name} PRIVATE msgla_require_gpu)
    add_dependencies(gpu_tests ${name})
    set_property(TEST ${tests} APPEND PROPERTY LABELS gpu)
  endif()
endfunction()

set(byte_level_sources "")
if(TARGET msgla::byte_level_bpe)
  set(byte_level_sources io/byte_level_test.cpp)
else()
  message(NOTICE "msgla: PCRE2 or utf8proc is not installed; skipping the tests of byte-level BPE")
endif()
msgla_add_test(io_test UNIFY LARGE
               LIBRARIES msgla::msgla msgla::io $<TARGET_NAME_IF_EXISTS:msgla::byte_level_bpe>
               SOURCES io/load_test.cpp io/packed_test.cpp io/safetensors_test.cpp
                       io/tokenizer_test.cpp ${byte_level_sources}
               DEFINITIONS MSGLA_TEST_BACKEND=Cpu
                           "MSGLA_TEST_FIXTURES=\"${CMAKE_CURRENT_SOURCE_DIR}/io\"")
foreach(name io_test msgla_test_main)
  target_compile_options(${name} PRIVATE -O1) # compiles in half the time
endforeach()
add_test(NAME config_header COMMAND "${CMAKE_COMMAND}" "-DWORK=${CMAKE_CURRENT_BINARY_DIR}" -P
                                    "${CMAKE_CURRENT_SOURCE_DIR}/io/config_header_test.cmake")
if(nlohmann_json_DIR AND NOT CMAKE_CROSSCOMPILING) # otherwise it would download, or need an emulator
  set(options "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}" "-Dnlohmann_json_DIR=${nlohmann_json_DIR}")
  add_test(NAME embed COMMAND "${CMAKE_COMMAND}" "-DWORK=${CMAKE_CURRENT_BINARY_DIR}"
                              "-DOPTIONS=${options}" -P "${CMAKE_CURRENT_SOURCE_DIR}/io/embed_test.cmake")
endif()

add_subdirectory(backends)
add_subdirectory(compile)
if(MSGLA_FULL_TESTS)
  add_subdirectory(consumer)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND TARGET msgla::byte_level_bpe)
  add_subdirectory(fuzz)
endif()
if(MSGLA_BUILD_EXAMPLES)
  add_subdirectory(lm)
endif()

if(TARGET serve)
  add_test(NAME serve COMMAND serve "${PROJECT_SOURCE_DIR}/examples/lm/demo-model")
  set_tests_properties(serve PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION "no usable CUDA GPU"
                       PASS_REGULAR_EXPRESSION "joined late. The captain said [a-z]+ ")
  add_dependencies(gpu_tests serve)
endif()

if(TARGET recall AND MSGLA_FULL_TESTS)
  set_target_properties(recall PROPERTIES EXCLUDE_FROM_ALL OFF)
  add_test(NAME recall COMMAND recall)
  set_tests_properties(recall PROPERTIES PASS_REGULAR_EXPRESSION "frame by frame: 0\\.00[0-9]")
endif()
