# Checks that the library's includes are layered, as docs/architecture.md says, that its code is in
# the namespace MSGLA_ABI, and that its public headers suspend macros.
#
#   cmake -P includes_test.cmake

cmake_minimum_required(VERSION 4.4)
cmake_path(SET library NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../include/msgla")

# What each directory may include besides itself. Only calibration and the top-level headers select
# a backend.
set(allowed_core "")
set(allowed_ops core)
set(allowed_backend/cpu core ops Eigen)
set(allowed_backend/cuda core ops CUDA)
set(allowed_modules core ops)
set(allowed_layer core ops modules)
set(allowed_model core ops modules layer)
set(allowed_io core ops modules layer model nlohmann)
set(allowed_train core ops modules layer model)
set(allowed_calibration core ops modules layer model train backend/cpu)

# The headers with the types that core/abi.hpp exempts, or with only aliases.
set(common_headers "^(core/(config|error|executor|memory|options|spec|views)|layer/state|model/presets)\\.hpp$")

# Sets `out` to the directory or the dependency that a header belongs to; to "" for a system header.
function(get_component out header)
  set(component "")
  if(header MATCHES "^msgla/(backend/[^/]+|[^/]+)")
    set(component "${CMAKE_MATCH_1}")
  elseif(header MATCHES "^(Eigen|nlohmann)/")
    set(component "${CMAKE_MATCH_1}")
  elseif(header MATCHES "^(cuda|cub|cooperative_groups)")
    set(component CUDA)
  endif()
  set(${out} "${component}" PARENT_SCOPE)
endfunction()

file(GLOB public_headers "${library}/*.*")
foreach(header IN LISTS public_headers)
  file(READ "${header}" text)
  if(NOT text MATCHES "once\n\n#include \"msgla/core/push_macros.inc\".*pop_macros.inc\"\n$")
    message(SEND_ERROR "${header}: it must start with push_macros.inc and end with pop_macros.inc")
  endif()
endforeach()

file(GLOB_RECURSE headers RELATIVE "${library}" "${library}/*")
list(FILTER headers INCLUDE REGEX "/")
if(NOT headers)
  message(FATAL_ERROR "There are no headers in ${library}")
endif()

foreach(header IN LISTS headers)
  get_component(directory "msgla/${header}")
  if(NOT DEFINED allowed_${directory})
    message(SEND_ERROR "${header}: its directory has no list of allowed includes")
  endif()
  file(STRINGS "${library}/${header}" lines ENCODING UTF-8 REGEX "^ *# *(include|define|undef)")
  foreach(line IN LISTS lines)
    if(line MATCHES "include *[<\"]([^>\"]+)")
      get_component(component "${CMAKE_MATCH_1}")
      if(line MATCHES "include *\"" AND NOT component)
        message(SEND_ERROR "${header}: ${line} does not start with msgla/")
      elseif(component AND NOT component STREQUAL directory
             AND NOT component IN_LIST allowed_${directory})
        message(SEND_ERROR "${header}: ${line}, but ${directory} may not use ${component}")
      endif()
    elseif(line MATCHES "(define|undef) +EIGEN_")
      message(SEND_ERROR "${header}: ${line} would change a consumer's Eigen")
    endif()
  endforeach()
  file(STRINGS "${library}/${header}" openings ENCODING UTF-8 REGEX "^namespace msgla( |::detail)")
  if(openings MATCHES "detail" OR (openings AND NOT header MATCHES "${common_headers}"))
    message(SEND_ERROR "${header}: a namespace must start with msgla::inline MSGLA_ABI")
  endif()
endforeach()
