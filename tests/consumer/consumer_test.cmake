# Provides msgla to project/ as an installed package or a git repository, then builds and runs that.
#
#   cmake -DSOURCE=package|git -DMSGLA_BUILD=<directory> -DWORK=<scratch directory> \
#         -DOPTIONS=<list> -P consumer_test.cmake

cmake_minimum_required(VERSION 4.4)
cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../..")
file(REMOVE_RECURSE "${WORK}")
file(MAKE_DIRECTORY "${WORK}")

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${WORK}" RESULT_VARIABLE status
                  OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(NOT status EQUAL 0 OR log MATCHES "warning( #[0-9A-Z-]+)? ?:")
    message(FATAL_ERROR "${ARGN}\n${log}")
  endif()
endfunction()

# Sets `out` to the options that a source was compiled with, without include paths.
function(get_flags out source)
  file(READ "${WORK}/build/compile_commands.json" commands)
  string(REGEX MATCH "\"command\": [^\n]*/${source}[^\n]*" command "${commands}")
  string(REGEX MATCHALL " -[^ ]+" flags "${command}")
  list(FILTER flags EXCLUDE REGEX "^ -(I|isystem)")
  if(NOT flags)
    message(FATAL_ERROR "There is no command for ${source} in\n${commands}")
  endif()
  set(${out} "${flags}" PARENT_SCOPE)
endfunction()

if(SOURCE STREQUAL "package")
  run("${CMAKE_COMMAND}" --install "${MSGLA_BUILD}" --prefix staged)
  file(RENAME "${WORK}/staged" "${WORK}/msgla") # the package must be relocatable
  list(APPEND OPTIONS "-DCMAKE_PREFIX_PATH=${WORK}/msgla")
else()
  # A new repository, so that uncommitted changes count. A subproject needs only these files.
  file(COPY "${root}/CMakeLists.txt" "${root}/cmake" "${root}/include" DESTINATION "${WORK}/msgla")
  set(git git --git-dir=msgla/.git --work-tree=msgla -c user.name=test -c user.email=test@invalid
          -c commit.gpgsign=false)
  run(git init --quiet --initial-branch=main msgla)
  run(${git} add --all)
  run(${git} commit --quiet --no-verify --message=msgla)
  list(APPEND OPTIONS "-DREPOSITORY=file://${WORK}/msgla")
endif()

run("${CMAKE_COMMAND}" -S "${CMAKE_CURRENT_LIST_DIR}/project" -B build
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON ${OPTIONS})
run("${CMAKE_COMMAND}" --build build)
run("${CMAKE_CTEST_COMMAND}" --test-dir build --output-on-failure --no-tests=error)

get_flags(expected flags_before.cpp)
get_flags(flags flags_after.cpp)
if(NOT flags STREQUAL expected)
  message(FATAL_ERROR "msgla changed a consumer's flags from\n${expected}\nto\n${flags}")
endif()
