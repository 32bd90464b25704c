# Settings for the project's programs. None of them reaches a consumer.

option(MSGLA_WARNINGS_AS_ERRORS "Treat warnings as errors in the project's programs" ON)
set(MSGLA_CPU_FLAGS "-march=native;-mtune=generic"
    CACHE STRING "Instruction set of the project's programs")
set(MSGLA_CUDA_ARCHITECTURES "80;90a-real"
    CACHE STRING "GPUs that the project's programs are built for, or `native`")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set_property(CACHE CMAKE_BUILD_TYPE PROPERTY VALUE Release)
endif()

if(MSGLA_BUILD_CUDA)
  if(NOT CUDAToolkit_FOUND)
    message(FATAL_ERROR " msgla: MSGLA_BUILD_CUDA is on, but there is no CUDA toolkit")
  endif()
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}") # which need not be on the PATH
  endif()
  enable_language(CUDA)
endif()

# Sets MSGLA_CURRENT_COMPILER. Only a cross-build or a CUDA build may continue without one: nvcc 13.0
# rejects GCC 16, and Debian's cross compilers are GCC 12.
function(msgla_require_current_compiler)
  set(min_version_GNU 16)
  set(min_version_Clang 22)
  set(MSGLA_CURRENT_COMPILER ON)
  if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${min_version_${CMAKE_CXX_COMPILER_ID}}")
    set(MSGLA_CURRENT_COMPILER OFF)
  endif()
  if(NOT (MSGLA_CURRENT_COMPILER OR CMAKE_CROSSCOMPILING OR MSGLA_BUILD_CUDA))
    message(FATAL_ERROR " msgla: its programs need GCC ${min_version_GNU} or Clang ${min_version_Clang}, and"
                        " ${CMAKE_CXX_COMPILER} is version ${CMAKE_CXX_COMPILER_VERSION}; set CXX")
  endif()
  return(PROPAGATE MSGLA_CURRENT_COMPILER)
endfunction()

function(_msgla_get_cuda_architectures out)
  set(architectures "${MSGLA_CUDA_ARCHITECTURES}")
  if(architectures STREQUAL "native")
    if(NOT CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^[0-9]")
      message(FATAL_ERROR " msgla: MSGLA_CUDA_ARCHITECTURES is native, but there is no GPU")
    endif()
    # CMake takes a Hopper GPU for plain 90, which lacks wgmma.
    list(TRANSFORM CMAKE_CUDA_ARCHITECTURES_NATIVE REPLACE "^90-" "90a-"
         OUTPUT_VARIABLE architectures)
  endif()
  set(${out} "${architectures}" PARENT_SCOPE)
endfunction()

# C++23 (for nvcc, C++20), warnings as errors, the host's instruction set and the chosen GPUs.
function(msgla_configure_target target)
  set(warnings -Wall -Wextra -Wshadow)
  # nvcc's generated host code is not pedantic C++.
  set(cxx ${warnings} -Wpedantic ${MSGLA_CPU_FLAGS})
  set(cuda ${warnings} ${MSGLA_CPU_FLAGS})
  list(TRANSFORM cuda PREPEND "-Xcompiler=")
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${cxx}>"
                                           "$<$<COMPILE_LANGUAGE:CUDA>:${cuda}>")
  target_compile_features(${target} PRIVATE cxx_std_23)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${MSGLA_WARNINGS_AS_ERRORS}
                                             CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
  if(MSGLA_BUILD_CUDA)
    _msgla_get_cuda_architectures(architectures)
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}"
                                               CUDA_RUNTIME_LIBRARY Shared)
  endif()
endfunction()
