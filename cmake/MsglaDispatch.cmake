# Compiles sources once for each of several instruction sets, and selects one at run time.
#
#   msgla_dispatch(<target> SOURCES <file>... [INSTRUCTION_SETS <name>...])
#
# The sources are compiled with the settings of <target>. Each of their functions with external
# linkage that is not inline calls the best variant that the CPU supports. dispatch/Link.cmake
# describes how. On a platform without dispatch, the sources are compiled once, as any others.

include_guard(GLOBAL)
cmake_policy(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/dispatch/InstructionSets.cmake")

# Sets `out` to the architecture that is compiled for, or to "" if it has no dispatch.
function(_msgla_get_dispatch_architecture out)
  set(${out} "" PARENT_SCOPE)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SIZEOF_VOID_P EQUAL 8
     AND CMAKE_CXX_COMPILER_ARCHITECTURE_ID MATCHES "^(x86_64|aarch64)$")
    set(${out} ${CMAKE_CXX_COMPILER_ARCHITECTURE_ID} PARENT_SCOPE)
  endif()
endfunction()

# Gives the object library `variant` the settings of `target`, followed by `ARGN`.
function(_msgla_copy_settings target variant)
  foreach(property LINK_LIBRARIES CXX_STANDARD CXX_STANDARD_REQUIRED CXX_EXTENSIONS
          CXX_VISIBILITY_PRESET VISIBILITY_INLINES_HIDDEN CXX_SCAN_FOR_MODULES COMPILE_FLAGS
          COMPILE_WARNING_AS_ERROR POSITION_INDEPENDENT_CODE)
    get_property(value TARGET ${target} PROPERTY ${property})
    if(DEFINED value)
      set_property(TARGET ${variant} PROPERTY ${property} "${value}")
    endif()
  endforeach()
  foreach(property COMPILE_DEFINITIONS COMPILE_FEATURES COMPILE_OPTIONS INCLUDE_DIRECTORIES)
    set_property(TARGET ${variant} PROPERTY ${property} "$<TARGET_PROPERTY:${target},${property}>")
  endforeach()

  get_target_property(kind ${target} TYPE)
  if(kind MATCHES "^(SHARED|MODULE)_LIBRARY$")
    get_target_property(macro ${target} DEFINE_SYMBOL)
    if(NOT macro)
      string(MAKE_C_IDENTIFIER "${target}_EXPORTS" macro)
    endif()
    target_compile_definitions(${variant} PRIVATE ${macro})
  endif()
  get_property(dependencies TARGET ${target} PROPERTY MANUALLY_ADDED_DEPENDENCIES)
  if(dependencies)
    add_dependencies(${variant} ${dependencies})
  endif()

  # Link.cmake needs machine code, and data that may be defined more than once.
  list(JOIN ARGN " " flags)
  target_compile_options(${variant} PRIVATE "SHELL:${flags} -fno-lto"
                                            "$<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>")
  set_target_properties(${variant} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
endfunction()

function(msgla_dispatch target)
  cmake_parse_arguments(PARSE_ARGN arg "" "" "SOURCES;INSTRUCTION_SETS")
  if(DEFINED arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR " msgla: expected <target> SOURCES <file>... [INSTRUCTION_SETS <name>...]")
  endif()
  get_target_property(kind ${target} TYPE)
  get_target_property(target_directory ${target} SOURCE_DIR)
  if(NOT kind MATCHES "^(EXECUTABLE|(STATIC|SHARED|MODULE)_LIBRARY)$"
     OR NOT target_directory STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    message(FATAL_ERROR " msgla: ${target} must be an executable or a static, shared or module"
                        " library of the directory that calls msgla_dispatch")
  endif()
  _msgla_get_dispatch_architecture(architecture)
  _msgla_select_instruction_sets(names "${architecture}" ${arg_INSTRUCTION_SETS})
  if(NOT names)
    message(STATUS "msgla: no dispatch on this platform; ${target} uses its own instruction set")
    target_sources(${target} PRIVATE ${arg_SOURCES})
    return()
  endif()

  # A target may have several calls, and a program several such targets.
  set_property(TARGET ${target} APPEND PROPERTY _MSGLA_DISPATCH_CALLS call)
  get_target_property(calls ${target} _MSGLA_DISPATCH_CALLS)
  list(LENGTH calls call_count)
  set(prefix ${target}_dispatch${call_count})
  set(directory "${CMAKE_CURRENT_BINARY_DIR}/msgla_dispatch/${prefix}/$<CONFIG>")
  set(inputs "")
  set(outputs "")
  set(object_definitions "")
  foreach(name IN LISTS names)
    set(variant ${prefix}_${name})
    add_library(${variant} OBJECT EXCLUDE_FROM_ALL ${arg_SOURCES})
    _msgla_describe_instruction_set(${name})
    # Deferred, so that the settings that the directory gives `target` later count too.
    cmake_language(EVAL CODE
                   "cmake_language(DEFER CALL _msgla_copy_settings ${target} ${variant} ${flags})")
    list(APPEND inputs "$<TARGET_OBJECTS:${variant}>")
    list(APPEND outputs "${directory}/${name}.o")
    list(APPEND object_definitions
         "-DOBJECTS_${name}=$<JOIN:$<TARGET_OBJECTS:${variant}>,$<SEMICOLON>>")
  endforeach()

  set(scripts "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/dispatch")
  list(JOIN names "$<SEMICOLON>" name_list)
  add_custom_command(
    OUTPUT ${outputs} "${directory}/dispatcher.cpp"
    COMMAND "${CMAKE_COMMAND}" "-DDIRECTORY=${directory}" -DPREFIX=${prefix} "-DNAMES=${name_list}"
            ${object_definitions} "-DLINKER=${CMAKE_LINKER}" "-DOBJCOPY=${CMAKE_OBJCOPY}"
            "-DOBJDUMP=${CMAKE_OBJDUMP}" -P "${scripts}/Link.cmake"
    DEPENDS ${inputs} "${scripts}/Link.cmake" "${scripts}/InstructionSets.cmake"
            "${scripts}/dispatcher.cpp.in" "${scripts}/variant.ld"
    COMMENT "Linking the instruction sets of ${target}"
    VERBATIM)

  # It runs on every CPU. LTO would not see the symbols that its assembly defines.
  add_library(${prefix} OBJECT EXCLUDE_FROM_ALL "${directory}/dispatcher.cpp")
  _msgla_get_instruction_sets(all_names ${architecture})
  list(GET all_names 0 baseline)
  _msgla_describe_instruction_set(${baseline})
  target_compile_options(${prefix} PRIVATE ${flags} -fno-lto -w)
  target_compile_features(${prefix} PRIVATE cxx_std_20)
  set_target_properties(${prefix} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_SCAN_FOR_MODULES OFF
                                             INTERPROCEDURAL_OPTIMIZATION OFF)
  list(TRANSFORM names PREPEND ${prefix}_ OUTPUT_VARIABLE variants)
  add_dependencies(${prefix} ${variants})
  target_sources(${target} PRIVATE "$<TARGET_OBJECTS:${prefix}>" ${outputs})
endfunction()
