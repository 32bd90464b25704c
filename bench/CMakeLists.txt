# Builds bench_<backend>, which times msgla alone, and libbridge_<backend>, for compare.py.
function(add_benchmarks backend extension library compiler)
  add_library(workloads_${backend} OBJECT workloads.${extension} training_workloads.${extension})
  set_target_properties(workloads_${backend} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(workloads_${backend} PUBLIC ${library})
  target_compile_definitions(workloads_${backend} PUBLIC "MSGLA_BENCH_COMPILER=\"${compiler}\""
                             "MSGLA_BENCH_VERSION=\"${PROJECT_VERSION}\"")

  add_executable(bench_${backend} bench_${backend}.${extension})
  target_link_libraries(bench_${backend} PRIVATE workloads_${backend} benchmark::benchmark)

  add_library(bridge_${backend} MODULE bridge.cpp)
  target_link_libraries(bridge_${backend} PRIVATE workloads_${backend})

  foreach(target IN ITEMS workloads bench bridge)
    msgla_configure_target(${target}_${backend})
  endforeach()
  add_dependencies(bench bench_${backend})
endfunction()

add_custom_target(bench)
string(REPLACE GNU GCC compiler "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
add_benchmarks(cpu cpp msgla::msgla "${compiler}")
target_sources(bridge_cpu PRIVATE cpu_roofline.cpp)
target_compile_options(bridge_cpu PRIVATE -ffp-contract=fast) # the peak needs FMA instructions
if(TARGET msgla::byte_level_bpe)
  add_library(tokenizer_bridge MODULE EXCLUDE_FROM_ALL tokenizer_bridge.cpp)
  target_link_libraries(tokenizer_bridge PRIVATE msgla::msgla msgla::byte_level_bpe)
  target_compile_definitions(tokenizer_bridge PRIVATE "MSGLA_BENCH_COMPILER=\"${compiler}\""
                             "MSGLA_BENCH_VERSION=\"${PROJECT_VERSION}\"")
  msgla_configure_target(tokenizer_bridge)
endif()
if(MSGLA_BUILD_CUDA)
  add_benchmarks(cuda cu msgla::cuda "nvcc ${CMAKE_CUDA_COMPILER_VERSION}")

  # For `./run compare --shapes`, whose shapes are also listed in suites.py.
  add_library(bridge_shapes_cuda MODULE EXCLUDE_FROM_ALL bridge.cpp)
  target_link_libraries(bridge_shapes_cuda PRIVATE workloads_cuda)
  msgla_configure_target(bridge_shapes_cuda)
  foreach(shape 512:1,2,4 768:1,2,4 1536:1,2,4 1024:1,3,6 1024:2,4 1024:1,2,4+conv)
    string(MAKE_C_IDENTIFIER "workloads_${shape}" target)
    string(REGEX REPLACE "^([0-9]+):([0-9,]+)" "Hidden<\\1>,Scales<\\2>" options "${shape}")
    string(REPLACE "+conv" ",ShortConv<4>" options "${options}")
    # nvcc would split a definition on its command line at the commas.
    file(CONFIGURE OUTPUT ${target}.cu CONTENT "#define MSGLA_BENCH_SHAPE \"${shape}\"
#define MSGLA_BENCH_OPTIONS ${options}
#include \"${CMAKE_CURRENT_SOURCE_DIR}/shape_workloads.cu\"
")
    target_sources(bridge_shapes_cuda PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${target}.cu")
  endforeach()
endif()
