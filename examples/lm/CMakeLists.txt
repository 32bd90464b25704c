set(MSGLA_LM_CONFIG "${CMAKE_CURRENT_SOURCE_DIR}/demo-model/config.json"
    CACHE FILEPATH "The config.json that the lm program is built for")
option(MSGLA_LM_BYTE_LEVEL_BPE "Link byte-level BPE into lm, if its libraries are installed" ON)
if(NOT TARGET msgla::byte_level_bpe)
  set(MSGLA_LM_BYTE_LEVEL_BPE OFF)
endif()

# For the words of `recall`.
add_library(lm_utf8proc INTERFACE)
if(TARGET msgla::utf8proc)
  target_link_libraries(lm_utf8proc INTERFACE msgla::utf8proc)
  target_compile_definitions(lm_utf8proc INTERFACE LM_HAS_UTF8PROC)
endif()

# Gives a translation unit of lm its config, its build variant and `library`.
function(configure_lm_target target library backend weights)
  target_link_libraries(${target} PRIVATE ${library} msgla::io lm_utf8proc)
  target_compile_definitions(${target} PRIVATE LM_BACKEND="${backend}" LM_WEIGHTS="${weights}")
  msgla_add_config(${target} CONFIG "${MSGLA_LM_CONFIG}" NAME Config NAMESPACE lm
                   HEADER model_config.hpp)
  msgla_configure_target(${target})
endfunction()

function(link_lm_objects program)
  target_link_libraries(${program} PRIVATE lm_options)
  if(MSGLA_LM_BYTE_LEVEL_BPE)
    target_link_libraries(${program} PRIVATE lm_byte_level_bpe)
  endif()
endfunction()

# add_lm(<backend> <weights> <type> [TRAINING] [EXCLUDE_FROM_ALL])
#
# Adds the program lm_<backend>_<weights>, which runs on the backend <type>.
function(add_lm backend weights type)
  cmake_parse_arguments(PARSE_ARGN arg "TRAINING" "" "")
  set(program lm_${backend}_${weights})
  add_executable(${program} ${arg_UNPARSED_ARGUMENTS})
  if(backend STREQUAL "cuda")
    set(targets ${program})
    set(library msgla::cuda)
    target_sources(${program} PRIVATE cuda.cu)
  else()
    # As object libraries, the two compile in parallel with lm_options. The linker keeps the first
    # copy of an inline function, so the engine is linked first.
    set(targets ${program}_engine ${program}_commands)
    set(library msgla::msgla)
    add_library(${program}_commands OBJECT EXCLUDE_FROM_ALL cpu_commands.cpp)
    add_library(${program}_engine OBJECT EXCLUDE_FROM_ALL cpu_engine.cpp)
    target_link_libraries(${program} PRIVATE ${targets})
    # The commands are mostly JSON and file handling, which -O3 is slow to compile. The conversion
    # of 16-bit tensors needs the vectorizer.
    target_compile_options(${program}_commands PRIVATE "$<$<CONFIG:Release>:-O1;-ftree-vectorize>")
    if(NOT arg_TRAINING)
      # The inference kernels unroll and vectorize explicitly, so -O3 only takes longer to compile.
      target_compile_options(${program}_engine PRIVATE "$<$<CONFIG:Release>:-O2>")
    endif()
  endif()
  link_lm_objects(${program})

  foreach(target IN LISTS targets)
    configure_lm_target(${target} ${library} ${backend} ${weights})
    target_compile_definitions(${target} PRIVATE LM_BACKEND_TYPE=${type})
    if(NOT arg_TRAINING)
      target_compile_definitions(${target} PRIVATE LM_INFERENCE_ONLY)
    endif()
  endforeach()
endfunction()

add_lm(cpu f32 msgla::Cpu TRAINING)
block()
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF) # to clang-tidy, these would only repeat the first
  add_lm(cpu bf16 msgla::CpuBf16 EXCLUDE_FROM_ALL)
  add_lm(cpu bf16_dot msgla::CpuBf16Dot EXCLUDE_FROM_ALL)
  add_lm(cpu int8 msgla::CpuInt8 EXCLUDE_FROM_ALL)
  add_lm(cpu int4 msgla::CpuInt4 EXCLUDE_FROM_ALL)
endblock()

add_executable(lm_cpu_calibrate EXCLUDE_FROM_ALL calibrate.cpp)
link_lm_objects(lm_cpu_calibrate)
configure_lm_target(lm_cpu_calibrate msgla::msgla cpu int4)
target_compile_options(lm_cpu_calibrate PRIVATE "$<$<CONFIG:Release>:-O2>")

if(MSGLA_BUILD_CUDA)
  add_lm(cuda bf16 msgla::Cuda TRAINING)
  add_lm(cuda fp8 msgla::CudaFp8 TRAINING EXCLUDE_FROM_ALL)
  add_lm(cuda f16 msgla::CudaF16 EXCLUDE_FROM_ALL)
  add_lm(cuda f32 msgla::CudaF32 TRAINING EXCLUDE_FROM_ALL)
endif()

# Make follows the order of definition. With these short targets last, the long ones start early.
msgla_require_cli11()
add_library(lm_options OBJECT options.cpp)
target_include_directories(lm_options PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(lm_options PRIVATE CLI11::CLI11)

# `run` calls it to choose the program to build.
add_executable(lm_weight_format weight_format.cpp)
target_link_libraries(lm_weight_format PRIVATE msgla::io)

foreach(target lm_options lm_weight_format)
  msgla_configure_target(${target})
  target_compile_options(${target} PRIVATE -O0) # their run time is negligible
endforeach()

# Every program needs lm_options, so `run` compiles it while it waits for lm_weight_format.
add_custom_target(lm_prerequisites)
add_dependencies(lm_prerequisites lm_options lm_weight_format)

if(MSGLA_LM_BYTE_LEVEL_BPE)
  add_library(lm_byte_level_bpe OBJECT byte_level_bpe.cpp)
  target_link_libraries(lm_byte_level_bpe PRIVATE msgla::byte_level_bpe)
  msgla_configure_target(lm_byte_level_bpe)
endif()
