# find_package(msgla [COMPONENTS msgla io byte_level_bpe cuda])
#
# Defines each target whose dependencies are installed. Only the components named are required, and
# `msgla` if none is.

include("${CMAKE_CURRENT_LIST_DIR}/MsglaAddConfig.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/MsglaDispatch.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/MsglaEmbed.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/UnicodeLibraries.cmake")

if(NOT CMAKE_SYSTEM_NAME MATCHES "^Generic") # bare metal has neither
  find_package(Threads QUIET)
  find_package(CUDAToolkit QUIET)
endif()
find_package(nlohmann_json 3.11 CONFIG QUIET)
_msgla_find_unicode_libraries()
# Eigen's package accepts only requests for its own major version.
foreach(_msgla_version 5 3.4)
  if(NOT TARGET Eigen3::Eigen)
    find_package(Eigen3 ${_msgla_version} CONFIG QUIET)
  endif()
endforeach()

if(NOT msgla_FIND_COMPONENTS)
  set(msgla_FIND_COMPONENTS msgla)
  set(msgla_FIND_REQUIRED_msgla TRUE)
endif()

function(_msgla_load_component component dependencies description)
  set(has_dependencies TRUE)
  foreach(dependency IN LISTS dependencies)
    if(NOT TARGET ${dependency})
      set(has_dependencies FALSE)
    endif()
  endforeach()
  set(targets "${CMAKE_CURRENT_LIST_DIR}/${component}-targets.cmake")
  if(NOT EXISTS "${targets}")
    set(_msgla_missing_reason_${component} "msgla was installed without ${description}" PARENT_SCOPE)
  elseif(NOT has_dependencies)
    set(_msgla_missing_reason_${component} "it needs ${description}" PARENT_SCOPE)
  else()
    include("${targets}")
    set(msgla_${component}_FOUND TRUE PARENT_SCOPE)
  endif()
endfunction()

_msgla_load_component(msgla Eigen3::Eigen "Eigen 3.4 or 5")
_msgla_load_component(io nlohmann_json::nlohmann_json "nlohmann/json 3.11")
_msgla_load_component(byte_level_bpe "msgla::io;msgla::pcre2;msgla::utf8proc"
                      "nlohmann/json 3.11, PCRE2 and utf8proc")
_msgla_load_component(cuda CUDA::cublasLt "the CUDA toolkit")

foreach(_msgla_component IN LISTS msgla_FIND_COMPONENTS)
  if(msgla_FIND_REQUIRED_${_msgla_component} AND NOT TARGET msgla::${_msgla_component})
    set(msgla_FOUND FALSE)
    string(JOIN ": " msgla_NOT_FOUND_MESSAGE "There is no msgla::${_msgla_component}"
           ${_msgla_missing_reason_${_msgla_component}})
  endif()
endforeach()
