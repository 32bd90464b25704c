# The layering of includes; code that must not compile, with the single error that it must give.

add_test(NAME compile.includes COMMAND "${CMAKE_COMMAND}" -P
                                       "${CMAKE_CURRENT_SOURCE_DIR}/includes_test.cmake")

# Further arguments are macro definitions.
function(expect_error name source error)
  set(eigen "$<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>")
  list(TRANSFORM ARGN PREPEND -D)
  set(compile "${CMAKE_CXX_COMPILER}" -std=c++20 -fsyntax-only "-I${PROJECT_SOURCE_DIR}/include"
              -isystem "${eigen}" ${ARGN} "${CMAKE_CURRENT_SOURCE_DIR}/${source}")
  add_test(NAME compile.${name} COMMAND "${CMAKE_COMMAND}" "-DCOMPILE=${compile}" "-DERROR=${error}"
                                        -P "${CMAKE_CURRENT_SOURCE_DIR}/expect_error.cmake")
endfunction()

function(expect_config_error name config message)
  expect_error(${name} bad_config.cpp "msgla: ${message}" "CONFIG=${config}")
endfunction()

# Also runs a layer of the config, which must add no further error.
function(expect_layer_error name config message)
  expect_error(${name} layer.cpp "msgla: ${message}" "CONFIG=${config}" WEIGHTS=weights)
endfunction()

set(valid_config "Config<Hidden<64>>")

expect_layer_error(repeated_scale "Config<Hidden<64>, Scales<1, 2, 2>>" "a scale is repeated")
expect_layer_error(zero_scale "Config<Hidden<64>, Scales<0, 2>>"
                   "sizes, scales and head counts must be")
expect_layer_error(list_lengths "Config<Hidden<64>, Scales<1, 2>, Heads<4>>"
                   "Heads<...> needs one entry")

expect_config_error(zero_hidden "Config<Hidden<0>>" "sizes, scales and head counts must be")
expect_config_error(zero_heads "Config<Hidden<64>, Heads<2, 0, 2>>"
                    "sizes, scales and head counts must be")
expect_config_error(negative_size "Config<Hidden<64>, KeyDim<-8>>"
                    "sizes, scales and head counts must be")
expect_config_error(not_an_option "Config<Hidden<64>, int>" "an argument is not an option")
expect_config_error(model_option "Config<Hidden<64>, Blocks<2>>" "an argument is not an option")
expect_config_error(repeated_option "Config<Hidden<64>, Hidden<32>>" "an option is given twice")
expect_config_error(no_hidden "Config<Scales<1, 2>>" "a Config needs Hidden")
expect_config_error(no_scales "Config<Hidden<64>, Scales<>>" "Scales<...> needs at least one scale")
expect_config_error(too_few_heads "Config<Hidden<64>, Scales<1, 2, 3, 4, 5>>"
                    "more than four scales need")
expect_config_error(empty_head "Config<Hidden<4>>" "Hidden<N> is too small")
expect_config_error(zero_eps "Config<Hidden<64>, NormEps<0.0>>" "NormEps must be positive")
expect_config_error(positive_clamp "Config<Hidden<64>, ClampMin<1.0>>"
                    "ClampMin must not be positive")
expect_config_error(no_layer "ModelConfig<Hidden<64>, Blocks<2>>" "a ModelConfig starts with")
expect_config_error(invalid_layer "ModelConfig<Config<Hidden<64>, Scales<1, 1>>, Blocks<2>>"
                    "a scale is")
expect_config_error(layer_option "ModelConfig<${valid_config}, Blocks<2>, KeyDim<8>>"
                    "an argument is not an option")
expect_config_error(no_blocks "ModelConfig<${valid_config}, Vocab<256>>"
                    "a ModelConfig needs Blocks")
expect_config_error(tied_without_vocab "ModelConfig<${valid_config}, Blocks<2>, TiedEmbeddings>"
                    "TiedEmbeddings needs")
expect_config_error(projection_with_vocab
                    "ModelConfig<${valid_config}, Blocks<2>, Vocab<256>, Outputs<8>>"
                    "Inputs<N> and Outputs<N> are for")

expect_error(lvalue_weights layer.cpp "" "CONFIG=${valid_config}" WEIGHTS=weights)
expect_error(odd_chunk layer.cpp "msgla: a CPU chunk is a multiple of 4" "CONFIG=${valid_config}"
             WEIGHTS=weights "OPTIONS=Chunkwise<6>")
expect_error(empty_micro_batch layer.cpp "msgla: MaxBatchTokens must be at least 1"
             "CONFIG=${valid_config}"
             WEIGHTS=weights "OPTIONS=Recurrent,0")
expect_error(no_heap heap.cpp "msgla: this needs the heap" MSGLA_NO_HEAP)
expect_error(temporary_weights layer.cpp "deleted" "CONFIG=${valid_config}"
             "WEIGHTS=std::move(weights)")

add_test(NAME compile.abi_names
         COMMAND "${CMAKE_COMMAND}" "-DCOMPILER=${CMAKE_CXX_COMPILER}" "-DNM=${CMAKE_NM}"
                 "-DEIGEN=$<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>" -P
                 "${CMAKE_CURRENT_SOURCE_DIR}/abi_names_test.cmake")
