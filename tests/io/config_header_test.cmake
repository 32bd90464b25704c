# Tests cmake/MsglaAddConfig.cmake:  cmake -DWORK=<scratch directory> -P config_header_test.cmake

cmake_minimum_required(VERSION 4.4)
cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../..")
set(module "${root}/cmake/MsglaAddConfig.cmake")
include("${module}")

if(NOT WORK)
  message(FATAL_ERROR "Pass -DWORK=<scratch directory>")
endif()
cmake_path(ABSOLUTE_PATH WORK)
set(work "${WORK}/config header")
set(config "${work}/it's $(a) `b` #c/config.json")
file(REMOVE_RECURSE "${work}")

function(expect_in text part)
  string(FIND "${text}" "${part}" position)
  if(position EQUAL -1)
    message(SEND_ERROR "Expected\n ${part}\nin\n ${text}")
  endif()
endfunction()

# `expected` leaves out `msgla::` and white space.
function(expect_type json expected)
  file(WRITE "${config}" "${json}")
  msgla_config_header(header CONFIG "${config}" NAME Shape)
  string(REGEX REPLACE "msgla::|[ \n]" "" header "${header}")
  string(REGEX REPLACE "[ \n]" "" expected "${expected}")
  expect_in("${header}" "usingShape=${expected};")
endfunction()

# Runs the further arguments as a CMake command line, which must fail with `message`.
function(expect_failure message)
  execute_process(COMMAND "${CMAKE_COMMAND}" ${ARGN} RESULT_VARIABLE status OUTPUT_QUIET
                  ERROR_VARIABLE errors)
  if(status EQUAL 0)
    message(SEND_ERROR "Expected a failure with: ${message}")
  endif()
  expect_in("${errors}" "${message}")
endfunction()

function(expect_rejection json message)
  file(WRITE "${config}" "${json}")
  expect_failure("${message}" "-DMODULE=${module}" "-DCONFIG=${config}" -DNAME=Shape ${ARGN} -P
                 "${work}/generate.cmake")
endfunction()

file(WRITE "${work}/generate.cmake" [[
include("${MODULE}")
msgla_config_header(header CONFIG "${CONFIG}" NAME "${NAME}" NAMESPACE "${NAMESPACE}")
]])

# Defaults and options.

set(widths "KeyDim<static_cast<int>(64 * 0.5) / 4>, ValueDim<static_cast<int>(64 * 1.0) / 4>")
set(layer "Config<Hidden<64>, Scales<1, 2, 4>, Heads<2, 1, 1>, ${widths}>")

expect_type([[{"hidden_size": 64}]] "${layer}")
expect_type([[{"hidden_size": 64, "scale_num_heads": null, "num_kv_heads": 4}]] "${layer}")
string(REPLACE 64 8 smallest_layer "${layer}")
expect_type([[{"hidden_size": 8}]] "${smallest_layer}")
expect_type([[{"hidden_size": 64, "model_type": "gla"}]]
            "Config<Hidden<64>, Scales<1>, Heads<4>, ${widths}>")
expect_type(
  [[{"hidden_size": 64, "scales": [3, 1], "scale_num_heads": [1, 3], "fuse_mode": "mean",
     "pool_mode": "last", "use_short_conv": true, "conv_size": 3, "feature_map": "swish",
     "clamp_min": -2, "use_output_gate": false, "elementwise_affine": false, "rms_norm_eps": 0.25}]]
  "Config<Hidden<64>, Scales<3, 1>, Heads<1, 3>, LastTokenPooling, MeanFusion, ${widths},
          ShortConv<3>, FeatureMap<Activation::silu>, ClampMin<-2.0>, NoOutputGate, NoNormWeight,
          NormEps<0.25>>")
expect_type([[{"hidden_size": 64, "num_hidden_layers": 2}]]
            "ModelConfig<${layer}, Blocks<2>, Mlp<default_mlp_width(64, 4.0)>, Vocab<32000>>")
expect_type(
  [[{"hidden_size": 64, "num_hidden_layers": 2, "intermediate_size": 96, "vocab_size": 256,
     "tie_word_embeddings": true}]]
  "ModelConfig<${layer}, Blocks<2>, Mlp<96>, Vocab<256>, TiedEmbeddings>")
expect_type(
  [[{"hidden_size": 64, "num_hidden_layers": 2, "intermediate_size": 96, "vocab_size": 0}]]
  "ModelConfig<${layer}, Blocks<2>, Mlp<96>>")
expect_type(
  [[{"hidden_size": 64, "num_hidden_layers": 2, "intermediate_size": 96, "vocab_size": 0,
     "input_size": 13, "output_size": 1}]]
  "ModelConfig<${layer}, Blocks<2>, Mlp<96>, Inputs<13>, Outputs<1>>")
expect_type([[{"hidden_size": 64, "use_output_gate": null, "elementwise_affine": null}]]
            "Config<Hidden<64>, Scales<1, 2, 4>, Heads<2, 1, 1>, ${widths}, NoOutputGate, NoNormWeight>")

# A byte-order mark, CRLF, floats for integers, and CMake syntax in strings.

string(ASCII 239 187 191 byte_order_mark)
expect_type("${byte_order_mark}{\r\n\"hidden_size\": 64.0,\r\n\"scales\": [1.0, 2, 4]\r\n}\r\n"
            "${layer}")
expect_type([[{"hidden_size": 64, "note": "\"); ${unset} @WORK@ ; [ #error"}]] "${layer}")

# Rejections.

expect_rejection("{" "is not valid JSON")
expect_rejection("[]" "is not a JSON object")
expect_rejection("{}" "there is no such file" "-DCONFIG=${work}/absent.json")
expect_rejection([[{"model_type": "llama"}]] [[model_type is "llama", but msgla implements only]])
expect_rejection([[{"attn": {"layers": [0]} }]] "attn is {")
expect_rejection([[{"attnres_block_size": 2}]] "attnres_block_size is 2, but msgla implements only null")
expect_rejection([[{"gate_low_rank_dim": 8}]] "gate_low_rank_dim is 8, but msgla implements only 16")
expect_rejection([[{"num_kv_heads": 2}]] "num_kv_heads is 2, but msgla implements only 4")
expect_rejection([[{"hidden_act": "gelu"}]] [[hidden_act is "gelu"]])
expect_rejection([[{"pool_mode": "max"}]] [[pool_mode is "max"]])
expect_rejection([[{"hidden_size": 64.5}]] "hidden_size is 64.5")
expect_rejection([[{"hidden_size": "64"}]] [[hidden_size is "64", but it must be of type number]])
expect_rejection([[{"hidden_size": true}]] "hidden_size is true")
expect_rejection([[{"hidden_size": 0}]] "hidden_size is 0")
expect_rejection([[{"expand_k": -1}]] "hidden_size * expand_k is 2048 * -1.0, but must be")
expect_rejection([[{"hidden_size": 7}]] "hidden_size * expand_k is 7 * 0.5, but must be 4 to")
expect_rejection([[{"expand_v": 1e20}]] "hidden_size * expand_v is 2048 * 1e+20, but must be")
expect_rejection([[{"num_hidden_layers": 1, "hidden_ratio": 1e-9}]] "hidden_size * hidden_ratio is")
expect_rejection([[{"num_hidden_layers": 1, "output_size": 8}]]
                 "output_size is 8, but that needs vocab_size 0, not 32000")
expect_rejection([[{"scales": [] }]] "it must not be empty")
expect_rejection([[{"num_heads": 2}]] "each of the 3 scales needs a head")
expect_rejection([[{"scale_num_heads": [1, 1, 1] }]] "it must split 4 heads over 3 scales")
expect_rejection([[{"scales": [2, 2] }]] "no scale may be repeated")
expect_rejection([[{"clamp_min": 0.5}]] "clamp_min is 0.5, but it must be at most 0")
expect_rejection([[{"rms_norm_eps": 0}]] "rms_norm_eps is 0, but it must be above 0")
string(ASCII 255 254 utf16_mark)
expect_rejection("${utf16_mark}{}" "is UTF-16")

# Limits. Brackets in a string do not nest.

string(REPEAT "[" 63 open)
string(REPEAT "]" 63 close)
expect_type("{\"hidden_size\": 64, \"a\": ${open}\"\\\"${open}\"${close}}" "${layer}")
expect_rejection("{\"a\": [${open}${close}]}" "nests more than 64 levels")
string(REPEAT "{\"a\":" 2000 unclosed)
expect_rejection("${unclosed}" "nests more than 64 levels")
string(REPEAT " " 999999 spaces)
expect_rejection("{${spaces}}" "has 1000001 bytes, over the limit of 1000000")
string(REPEAT "1, " 64 ones)
expect_rejection("{\"scales\": [${ones}1]}" "scales has more than 64 entries")

# No string reaches the header.

expect_rejection([[{"hidden_size": "64>; int x"}]] "it must be of type number")
expect_rejection([[{"scales": ["1"] }]] "it must be a list of numbers")
expect_rejection([[{"feature_map": "relu>; int x"}]] [[feature_map is "relu>; int x"]])
expect_rejection([[{"feature_map": "relu;silu"}]] [[feature_map is "relu;silu"]])
expect_rejection([[{"fuse_mode": "${CMAKE_VERSION}"}]] [[fuse_mode is "${CMAKE_VERSION}"]])
expect_rejection("{}" "must be a C++ identifier" "-DNAME=A = int")
expect_rejection("{}" "must be a C++ namespace" "-DNAMESPACE=a {")

# A project: the header compiles, follows its config.json, and is not rewritten without need.

set(build "${work}/build")
set(header "${build}/msgla_configs/user/shapes/odd.hpp")
file(WRITE "${work}/project/CMakeLists.txt" [[
cmake_minimum_required(VERSION 4.4)
project(user CXX)
include("${ROOT}/cmake/MsglaAddConfig.cmake")
add_library(user OBJECT user.cpp)
target_compile_features(user PRIVATE cxx_std_20)
target_include_directories(user PRIVATE "${ROOT}/include")
msgla_add_config(user CONFIG "${CONFIG}" NAME Odd NAMESPACE my::shapes HEADER shapes/odd.hpp)
]])
file(WRITE "${work}/project/user.cpp" [[
#include <shapes/odd.hpp>
using my::shapes::Odd;
static_assert(Odd::layer.key_dim == 12 && Odd::layer.value_dim == 22);
static_assert(Odd::layer.norm_eps == 1e-5 && Odd::layer.clamp_min == -0.1);
static_assert(Odd::model.mlp_width == 256);
]])

function(build_with blocks note)
  file(WRITE "${config}" "{\"hidden_size\": 60, \"num_heads\": 3, \"expand_k\": 0.6,
       \"expand_v\": 1.1, \"norm_eps\": 1e-5, \"clamp_min\": -0.1,
       \"num_hidden_layers\": ${blocks}, \"note\": \"${note}\"}")
  if(NOT EXISTS "${build}")
    execute_process(COMMAND "${CMAKE_COMMAND}" -S "${work}/project" -B "${build}" "-DROOT=${root}"
                            "-DCONFIG=${config}" OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  endif()
  execute_process(COMMAND "${CMAKE_COMMAND}" --build "${build}" OUTPUT_QUIET
                  COMMAND_ERROR_IS_FATAL ANY)
  file(READ "${header}" text)
  expect_in("${text}" "Blocks<${blocks}>")
endfunction()

build_with(2 first)
file(TIMESTAMP "${header}" written "%s.%f")
build_with(2 second)
file(TIMESTAMP "${header}" rewritten "%s.%f")
if(NOT written STREQUAL rewritten)
  message(SEND_ERROR "The header was rewritten although its content is the same")
endif()
build_with(3 second)

foreach(name [[a"b]] [[a${b}]] [[a$env{b}]] [[a\;b]])
  expect_failure("CMake cannot watch a path" "-DCONFIG=${work}/${name}/config.json" "${build}")
endforeach()

# msgla_embed checks its arguments before any of them reaches a header.

function(expect_embed_rejection arguments message)
  file(WRITE "${work}/embed.cmake" "include([[${root}/cmake/MsglaEmbed.cmake]])\n"
                                   "msgla_embed(user ${arguments})")
  expect_failure("${message}" -P "${work}/embed.cmake")
endfunction()

expect_embed_rejection("NAME model" "expected <target> CHECKPOINT <directory>")
expect_embed_rejection("CHECKPOINT . NAME model WEIGHTS" "expected <target> CHECKPOINT <directory>")
expect_embed_rejection("CHECKPOINT . NAME a::b" "NAME is a::b, but it must be a C++ identifier")
expect_embed_rejection("CHECKPOINT . NAME model WEIGHTS int3" "WEIGHTS is int3")
expect_embed_rejection("CHECKPOINT missing NAME model" "missing/config.json: there is no such file")

# The names of a checkpoint's files reach neither a script of CMake's nor a build rule.

file(WRITE "${work}/embedding/CMakeLists.txt" [[
cmake_minimum_required(VERSION 4.4)
project(user NONE)
include("${ROOT}/cmake/MsglaEmbed.cmake")
add_library(user INTERFACE)
msgla_embed(user CHECKPOINT model NAME model)
]])
foreach(name "a\")\nmessage(FATAL_ERROR \"" [[a${b}]] [[a$(b)]] [[a$<1:b>]] "a;b")
  file(REMOVE_RECURSE "${work}/embedding/model")
  file(WRITE "${work}/embedding/model/config.json" "{}")
  file(TOUCH "${work}/embedding/model/${name}.safetensors")
  expect_failure("rename it" -S "${work}/embedding" -B "${work}/embedding/build" "-DROOT=${root}")
endforeach()
