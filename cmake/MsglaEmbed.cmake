# Compiles a checkpoint into a target, as constant data.
#
#   msgla_embed(<target> CHECKPOINT <directory> NAME <name> [WEIGHTS f32|bf16|int8|int4])
#
# <name>.hpp then defines <name>::Shape, <name>::Backend and <name>::weights. The weights are laid
# out by the project in embed/, which is built separately, for the build host.

include_guard(GLOBAL)
cmake_policy(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/MsglaAddConfig.cmake")

set(MSGLA_HOST_CXX_COMPILER "" CACHE STRING
    "The C++ compiler for the build host in a cross-build; if empty, CMake's usual choice")

# Adds the rule that writes `source`.
function(_msgla_add_embed_rule source checkpoint name backend)
  set(options "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}" "-Dnlohmann_json_DIR=${nlohmann_json_DIR}")
  if(CMAKE_CROSSCOMPILING)
    set(options "")
    if(MSGLA_HOST_CXX_COMPILER)
      set(options "-DCMAKE_CXX_COMPILER=${MSGLA_HOST_CXX_COMPILER}")
    endif()
  endif()
  # The environment may describe the target, and the parent's make has its own jobs.
  set(unset_options CXX CXXFLAGS LDFLAGS CMAKE_TOOLCHAIN_FILE MAKEFLAGS MAKELEVEL)
  list(TRANSFORM unset_options PREPEND --unset=)
  set(cmake "${CMAKE_COMMAND}" -E env ${unset_options} "${CMAKE_COMMAND}")

  string(REGEX REPLACE "[[*?]" "[\\0]" literal "${checkpoint}")
  # The checkpoint's author chose its files' names, so they are checked before they are watched.
  file(GLOB tensors "${literal}/*.safetensors" "${literal}/*.index.json")
  foreach(path IN LISTS checkpoint tensors)
    _msgla_require_watchable("${path}")
    if(path MATCHES "\\$[(<]|[:|\t]" OR NOT IS_ABSOLUTE "${path}")
      message(FATAL_ERROR " ${path}: a build rule cannot name a path that contains $(, $<, :, ;, | or"
                          " a tab; rename it")
    endif()
  endforeach()
  file(GLOB tensors CONFIGURE_DEPENDS "${literal}/*.safetensors" "${literal}/*.index.json")
  set(project "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed")
  cmake_path(REPLACE_FILENAME source host OUTPUT_VARIABLE build)
  add_custom_command(
    OUTPUT "${source}"
    COMMAND ${cmake} -S "${project}" -B "${build}" -G "${CMAKE_GENERATOR}" --log-level=NOTICE
            "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}" ${options}
            "-DINCLUDES=$<TARGET_PROPERTY:msgla::msgla,INTERFACE_INCLUDE_DIRECTORIES>"
            "-DCHECKPOINT=${checkpoint}" -DNAME=${name} -DBACKEND=${backend} "-DOUT=${source}"
    COMMAND ${cmake} --build "${build}"
    DEPENDS "${checkpoint}/config.json" ${tensors} "${project}/embed.cpp"
            "${project}/CMakeLists.txt"
    DEPFILE "${source}.d"
    COMMENT "Embedding the weights of ${name}"
    VERBATIM)
endfunction()

function(msgla_embed target)
  cmake_parse_arguments(PARSE_ARGN arg "" "CHECKPOINT;NAME;WEIGHTS" "")
  if(DEFINED arg_UNPARSED_ARGUMENTS OR DEFINED arg_KEYWORDS_MISSING_VALUES
     OR NOT DEFINED arg_CHECKPOINT OR NOT DEFINED arg_NAME)
    message(FATAL_ERROR " msgla: expected <target> CHECKPOINT <directory> NAME <name>"
                        " [WEIGHTS f32|bf16|int8|int4]")
  endif()
  _msgla_require_identifier("${arg_NAME}")
  if(NOT DEFINED arg_WEIGHTS)
    set(arg_WEIGHTS f32)
  elseif(NOT arg_WEIGHTS MATCHES "^(f32|bf16|int8|int4)$")
    message(FATAL_ERROR " msgla: WEIGHTS is ${arg_WEIGHTS}, but it must be f32, bf16, int8 or int4")
  endif()
  set(name ${arg_NAME})
  set(backend "msgla::BasicCpu<msgla::WeightFormat::${arg_WEIGHTS}>")
  cmake_path(ABSOLUTE_PATH arg_CHECKPOINT OUTPUT_VARIABLE checkpoint)
  msgla_add_config(${target} CONFIG "${checkpoint}/config.json" NAME Shape NAMESPACE ${name}
                   HEADER ${name}/shape.hpp)

  set(directory "${CMAKE_CURRENT_BINARY_DIR}/msgla_configs/${target}")
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed/weights.hpp.in" "${directory}/${name}.hpp" @ONLY)
  set(source "${directory}/${name}/${arg_WEIGHTS}/weights.cpp")
  _msgla_add_embed_rule("${source}" "${checkpoint}" ${name} "${backend}")
  target_sources(${target} PRIVATE "${source}")
endfunction()
