# Links the variants of one msgla_dispatch call, and writes their dispatcher.
#
#   cmake -DDIRECTORY=<output> -DPREFIX=<unique name> -DNAMES=<instruction sets> \
#         -DOBJECTS_<name>=<files>... -DLINKER=<ld> -DOBJCOPY=<path> -DOBJDUMP=<path> -P Link.cmake
#
# The final link would keep one copy of each inline function, also of Eigen, of the standard library
# and of the user. So each variant is first linked into one object, in which all symbols become
# local, except:
#
#   - the entry points: non-inline functions. `f` becomes `f.<variant>`, and the dispatcher defines
#     `f` as a jump to that of the selected variant.
#   - type information and writable inline variables, which a program must have once.

cmake_minimum_required(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/InstructionSets.cmake")
set(section_symbols msgla_initializers_begin msgla_initializers_end msgla_finalizers_end)

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${DIRECTORY}" COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Sets functions_<name>, hidden_functions and shared_data_<name> from the variant's symbol table.
function(read_symbols name)
  run("${OBJDUMP}" --syms ${name}.linked OUTPUT_FILE "${DIRECTORY}/${name}.symbols")
  # Columns: address, flags (g: global, w: weak, F: function), section, size, visibility and name.
  file(STRINGS "${DIRECTORY}/${name}.symbols" functions ENCODING UTF-8 REGEX "^[0-9a-f]+ g     F ")
  file(STRINGS "${DIRECTORY}/${name}.symbols" data ENCODING UTF-8
       REGEX "^[0-9a-f]+ .w..... (\\.[tl]?(data|bss)|.* _ZT[IS])")
  list(FILTER data EXCLUDE REGEX " \\.data\\.rel\\.ro.* ([^_]|_[^Z]|_Z[^T]|_ZT[^IS])[^ ]*$")
  set(hidden ${functions})
  list(FILTER hidden INCLUDE REGEX " \\.hidden ")
  foreach(rows functions data hidden)
    list(TRANSFORM ${rows} REPLACE "^.* " "")
  endforeach()
  set(functions_${name} ${functions} PARENT_SCOPE)
  set(shared_data_${name} ${data} PARENT_SCOPE)
  set(hidden_functions ${hidden} PARENT_SCOPE)
endfunction()

# Writes <name>.o, in which each of `ARGN` ends in `suffix`.
function(isolate_variant name suffix)
  list(TRANSFORM ARGN REPLACE ".+" "\\0 \\0${suffix}\n" OUTPUT_VARIABLE renamings)
  list(TRANSFORM ARGN APPEND ${suffix} OUTPUT_VARIABLE new_names)
  # GNU's objcopy looks up the new names, and LLVM's the old ones.
  string(JOIN "\n" globals ${ARGN} ${new_names} ${shared_data_${name}} "")
  file(WRITE "${DIRECTORY}/${name}.renamings" ${renamings})
  file(WRITE "${DIRECTORY}/${name}.globals" "${globals}")
  run("${OBJCOPY}" --redefine-syms=${name}.renamings --keep-global-symbols=${name}.globals
      ${name}.linked ${name}.o)
  file(REMOVE "${DIRECTORY}/${name}.linked")
endfunction()

file(MAKE_DIRECTORY "${DIRECTORY}")
foreach(name IN LISTS NAMES)
  run("${LINKER}" --relocatable --force-group-allocation -T "${CMAKE_CURRENT_LIST_DIR}/variant.ld"
      -o ${name}.linked ${OBJECTS_${name}})
  read_symbols(${name})
endforeach()

# A function whose parameter types depend on the instruction set has another symbol in each variant.
list(GET NAMES 0 first_name)
set(entry_points "")
foreach(function IN LISTS functions_${first_name})
  set(is_in_all TRUE)
  foreach(name IN LISTS NAMES)
    if(NOT function IN_LIST functions_${name})
      set(is_in_all FALSE)
    endif()
  endforeach()
  if(is_in_all)
    list(APPEND entry_points ${function})
  endif()
endforeach()

# The values of dispatcher.cpp.in.
string(MAKE_C_IDENTIFIER "${PREFIX}" prefix)
list(JOIN NAMES ", " instruction_sets)
list(LENGTH entry_points entry_point_count)
foreach(name IN LISTS NAMES)
  string(MAKE_C_IDENTIFIER "${PREFIX}_${name}" variant)
  isolate_variant(${name} .${variant} ${section_symbols} ${entry_points})
  _msgla_describe_instruction_set(${name})
  set(symbols ${section_symbols} ${entry_points})
  list(TRANSFORM symbols APPEND .${variant})
  list(JOIN symbols ", " symbols)
  string(APPEND tables "  table ${variant}, ${symbols}\n")
  string(APPEND declarations "extern const Variant ${variant};\n")
  string(APPEND selection "  if (${condition}) ${prefix} = &${variant};\n")
endforeach()
string(MAKE_C_IDENTIFIER "${PREFIX}_${first_name}" first_variant)
foreach(function IN LISTS entry_points)
  string(APPEND trampolines "  trampoline ${function}\n")
  if(function IN_LIST hidden_functions)
    string(APPEND trampolines "  .hidden ${function}\n")
  endif()
endforeach()
configure_file("${CMAKE_CURRENT_LIST_DIR}/dispatcher.cpp.in" "${DIRECTORY}/dispatcher.cpp" @ONLY)
file(TOUCH "${DIRECTORY}/dispatcher.cpp")
