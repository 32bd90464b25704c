option(MSGLA_UNIFY_TESTS "Compile each GPU test program as one file: less work, on fewer cores" OFF)
set(unify "")
if(MSGLA_UNIFY_TESTS)
  set(unify UNIFY)
endif()

add_library(cpu_continuation OBJECT ../cpu_continuation.cpp)
target_include_directories(cpu_continuation PRIVATE ../..)
target_link_libraries(cpu_continuation PRIVATE msgla::msgla)
target_compile_options(cpu_continuation PRIVATE -O1)
msgla_configure_target(cpu_continuation)

# A source has one language per directory, so the shared ones are CUDA only here.
list(APPEND shared_sources gla_test.cpp)
list(TRANSFORM shared_sources PREPEND ../)
list(TRANSFORM training_sources PREPEND ../)
set_source_files_properties(${shared_sources} ${training_sources} PROPERTIES LANGUAGE CUDA)

foreach(backend IN ITEMS Cuda CudaF16 CudaF32)
  string(TOLOWER "${backend}_test" name)
  msgla_add_test(${name} GPU LARGE ${unify} SOURCES ${shared_sources} cuda_test.cu
                 large_batch_test.cu
                 LIBRARIES msgla::cuda msgla::io allocation_counter cpu_continuation
                 DEFINITIONS MSGLA_TEST_BACKEND=${backend} "${fixtures}")
endforeach()

foreach(backend IN ITEMS Cuda CudaF32)
  string(TOLOWER "${backend}_training_test" name)
  msgla_add_test(${name} GPU ${unify} SOURCES ${training_sources}
                 LIBRARIES msgla::cuda msgla::io DEFINITIONS MSGLA_TEST_BACKEND=${backend})
endforeach()

msgla_add_test(cudafp8_test GPU ${unify} SOURCES fp8_test.cu ../pretrained_test.cpp
               LIBRARIES msgla::cuda msgla::io DEFINITIONS MSGLA_TEST_BACKEND=CudaFp8)
set_tests_properties(cudafp8_test cudafp8_test.reference cudafp8_test.99kb
                     PROPERTIES SKIP_REGULAR_EXPRESSION "CudaFp8 needs")
