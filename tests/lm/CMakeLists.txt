# The lm program, with the demo model, and the run script that builds it.

msgla_add_test(lm_test NO_REFERENCE UNIFY LIBRARIES msgla::msgla msgla::io
               SOURCES data_test.cpp questions_test.cpp resume_test.cpp
               DEFINITIONS "MSGLA_TEST_FIXTURES=\"${CMAKE_CURRENT_SOURCE_DIR}/training-v1\"")
target_include_directories(lm_test PRIVATE "${PROJECT_SOURCE_DIR}/examples/lm")
target_compile_options(lm_test PRIVATE -O0) # its model is tiny

msgla_add_test(word_f1_test NO_REFERENCE SOURCES word_f1_test.cpp LIBRARIES lm_utf8proc)

set(model "${PROJECT_SOURCE_DIR}/examples/lm/demo-model")
if(NOT MSGLA_LM_CONFIG STREQUAL "${model}/config.json")
  return()
endif()

# Further arguments are the script's -D options.
function(add_script_test name script program)
  if(program MATCHES "TARGET_FILE")
    set(emulator "${CMAKE_CROSSCOMPILING_EMULATOR}")
  endif()
  add_test(NAME ${name}
           COMMAND "${CMAKE_COMMAND}" "-DPROGRAM=${program}" "-DEMULATOR=${emulator}" "-DMODEL=${model}"
                   "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/${name} files" ${ARGN} -P
                   "${CMAKE_CURRENT_SOURCE_DIR}/${script}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION
                                          "MSGLA_TEST_DATA is not set;no usable CUDA GPU")
endfunction()

add_script_test(lm.commands commands_test.cmake $<TARGET_FILE:lm_cpu_f32>)
add_script_test(lm.usage_errors usage_errors_test.cmake $<TARGET_FILE:lm_cpu_f32>)
add_script_test(lm.measurements measurements_test.cmake $<TARGET_FILE:lm_cpu_f32>)
if(MSGLA_FULL_TESTS)
  add_script_test(lm.quantize quantize_test.cmake $<TARGET_FILE:lm_cpu_int8>)
  block()
    cmake_path(GET MSGLA_QUANTIZE_CONFIG PARENT_PATH model)
    add_script_test(lm.quantize_features quantize_features_test.cmake $<TARGET_FILE:quantize>)
  endblock()
  set_target_properties(lm_cpu_int8 quantize PROPERTIES EXCLUDE_FROM_ALL OFF)
endif()
add_test(NAME lm.train COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/train_test.sh" $<TARGET_FILE:lm_cpu_f32>
                               "${model}" "${PROJECT_SOURCE_DIR}/LICENSE")
add_test(NAME lm.failures COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/failures_test.sh"
                                  $<TARGET_FILE:lm_cpu_f32> "${model}")
# They are too slow to emulate. Without its checks, lm would run on until the timeout.
set_tests_properties(lm.train lm.failures PROPERTIES DISABLED "${CMAKE_CROSSCOMPILING}" TIMEOUT 900)
add_test(NAME run.builds COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/run_builds_test.sh"
                                 "${PROJECT_SOURCE_DIR}/run" "${model}" $<TARGET_FILE:lm_weight_format>)
set_tests_properties(run.builds PROPERTIES DISABLED "${CMAKE_CROSSCOMPILING}")
add_script_test(run.usage_errors run_script_test.cmake "${PROJECT_SOURCE_DIR}/run")

# The recorded loss is 1.226293. The CPU must come within 1e-4 of it, and bf16 within 0.5%.
add_script_test(lm.reference reference_test.cmake $<TARGET_FILE:lm_cpu_f32> -DLOW=1.226193
                -DHIGH=1.226393)
if(MSGLA_BUILD_CUDA)
  add_script_test(lm.cuda.reference reference_test.cmake $<TARGET_FILE:lm_cuda_bf16> -DLOW=1.220162
                  -DHIGH=1.232424)
  add_script_test(lm.cuda.measurements measurements_test.cmake $<TARGET_FILE:lm_cuda_bf16>)
  set_tests_properties(lm.cuda.reference lm.cuda.measurements PROPERTIES LABELS gpu)
  add_test(NAME lm.cuda.train COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/train_test.sh"
           $<TARGET_FILE:lm_cuda_bf16> "${model}" "${PROJECT_SOURCE_DIR}/LICENSE")
  set_tests_properties(lm.cuda.train PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION "no usable CUDA GPU")
  add_dependencies(gpu_tests lm_cuda_bf16)
endif()
