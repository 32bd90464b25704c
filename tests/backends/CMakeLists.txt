# The same sources test every backend. MSGLA_TEST_BACKEND names it.
set(weight_sources generation_test.cpp layer_test.cpp model_test.cpp pretrained_test.cpp)
set(shared_sources modules_test.cpp options_test.cpp property_test.cpp sampler_test.cpp
                   saved_state_test.cpp ${weight_sources})
set(training_sources modules_backward_test.cpp layer_backward_test.cpp training_test.cpp
                     truncated_backward_test.cpp views_test.cpp)
set(fixtures "MSGLA_TEST_FIXTURES=\"${CMAKE_CURRENT_SOURCE_DIR}\"")

add_library(allocation_counter OBJECT ../support/allocations.cpp)
target_include_directories(allocation_counter PRIVATE ..)
msgla_configure_target(allocation_counter)

# The kernels are optimized as users build them. The rest compiles in half the time with -O1.
msgla_add_test(cpu_kernels_test UNIFY NO_REFERENCE SOURCES gla_test.cpp gemm_test.cpp
               LIBRARIES msgla::msgla DEFINITIONS MSGLA_TEST_BACKEND=Cpu)

msgla_add_test(cpu_test UNIFY LARGE SOURCES ${shared_sources} cpu_test.cpp cpu_continuation.cpp
               LIBRARIES msgla::msgla msgla::io allocation_counter
               DEFINITIONS MSGLA_TEST_BACKEND=Cpu "${fixtures}")
msgla_add_test(cpu_training_test UNIFY SOURCES ${training_sources} threads_test.cpp
               LIBRARIES msgla::msgla msgla::io DEFINITIONS MSGLA_TEST_BACKEND=Cpu)
# UBSan's pointer checks would add half to the time of these. AddressSanitizer still finds a bad
# access, though not a misaligned one or bad arithmetic alone. The other programs keep those checks.
foreach(name cpu_test cpu_training_test)
  target_compile_options(${name} PRIVATE -O1
                         -fno-sanitize=alignment,null,object-size,pointer-overflow)
endforeach()

msgla_add_test(fast_math_test NO_REFERENCE SOURCES fast_math_test.cpp LIBRARIES msgla::msgla
               DEFINITIONS MSGLA_TEST_BACKEND=Cpu)
target_compile_options(fast_math_test PRIVATE -O2 -ffast-math -fno-sanitize=all)

if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  msgla_add_test(threads_test NO_REFERENCE SOURCES threads_test.cpp LIBRARIES msgla::msgla
                 DEFINITIONS MSGLA_TEST_BACKEND=Cpu)
endif()

# The CPU's other weight formats share all kernels but the GEMM with `Cpu`.
if(MSGLA_FULL_TESTS)
  foreach(backend CpuBf16 CpuInt8 CpuInt4)
    string(TOLOWER "${backend}_test" name)
    msgla_add_test(${name} UNIFY SOURCES ${weight_sources}
                   LIBRARIES msgla::msgla msgla::io allocation_counter
                   DEFINITIONS MSGLA_TEST_BACKEND=${backend})
    target_compile_options(${name} PRIVATE -O1)
    # To clang-tidy, they would only repeat cpu_test and cpu_kernels_test.
    set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endforeach()
endif()

if(MSGLA_BUILD_CUDA)
  add_subdirectory(cuda)
endif()
