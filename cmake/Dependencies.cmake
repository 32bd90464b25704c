# Each msgla_require_* function provides one dependency's usual target in the calling directory:
# from a parent project, else from an installed package, else from a pinned release.

include(FetchContent)

# Of a release it takes only the headers, so that its own options, tests and install rules stay out.
function(_msgla_require_headers name target)
  cmake_parse_arguments(PARSE_ARGN arg "" "URL;SHA256;INCLUDE_DIRECTORY" "VERSIONS")
  foreach(version IN LISTS arg_VERSIONS)
    if(NOT TARGET ${target})
      find_package(${name} ${version} CONFIG QUIET)
    endif()
  endforeach()
  if(TARGET ${target})
    return()
  endif()

  message(NOTICE "msgla: ${name} is not installed; fetching ${arg_URL}")
  FetchContent_Declare(${name} URL ${arg_URL} URL_HASH SHA256=${arg_SHA256} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  if(NOT TARGET ${target})
    FetchContent_GetProperties(${name} SOURCE_DIR source)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE "${source}/${arg_INCLUDE_DIRECTORY}")
  endif()
endfunction()

function(msgla_require_eigen)
  _msgla_require_headers(
    Eigen3 Eigen3::Eigen
    VERSIONS 5 3.4 # its package accepts only requests for its own major version
    URL https://gitlab.com/libeigen/eigen/-/archive/5.0.1/eigen-5.0.1.tar.gz
    SHA256 e9c326dc8c05cd1e044c71f30f1b2e34a6161a3b6ecf445d56b53ff1669e3dec
    INCLUDE_DIRECTORY .)
endfunction()

function(msgla_require_json)
  _msgla_require_headers(
    nlohmann_json nlohmann_json::nlohmann_json
    VERSIONS 3.11
    URL https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
    SHA256 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187
    INCLUDE_DIRECTORY include)
endfunction()

function(msgla_require_doctest)
  _msgla_require_headers(
    doctest doctest::doctest
    VERSIONS 2.4.9
    URL https://github.com/doctest/doctest/archive/v2.5.2.zip
    SHA256 988fd276cd1c2786790776cd8d9715766d21b45718256bff123a30379a6352a7
    INCLUDE_DIRECTORY .)
endfunction()

function(msgla_require_cli11)
  _msgla_require_headers(
    CLI11 CLI11::CLI11
    VERSIONS 2.1
    URL https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
    SHA256 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da
    INCLUDE_DIRECTORY include)
endfunction()

function(msgla_require_benchmark)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  set(BENCHMARK_ENABLE_WERROR OFF)
  FetchContent_Declare(
    benchmark
    URL https://github.com/google/benchmark/archive/v1.9.5.tar.gz
    URL_HASH SHA256=9631341c82bac4a288bef951f8b26b41f69021794184ece969f8473977eaa340
    SYSTEM
    FIND_PACKAGE_ARGS 1.7 CONFIG)
  FetchContent_MakeAvailable(benchmark)
endfunction()
