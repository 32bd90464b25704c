# Checks that each function of the library has MSGLA_ABI in its symbol, so that the linker does not
# share it with a file that has other options.
#
#   cmake -DCOMPILER=<path> -DNM=<path> -DEIGEN=<include directory> -P abi_names_test.cmake

cmake_minimum_required(VERSION 4.4)
execute_process(
  COMMAND "${COMPILER}" -std=c++20 -fno-exceptions "-I${CMAKE_CURRENT_LIST_DIR}/../../include"
          -isystem "${EIGEN}" -c "${CMAKE_CURRENT_LIST_DIR}/../portability/compile/abi_names.cpp" -o abi_names.o
  COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${NM}" abi_names.o OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " W _ZZ?N[KR]*5msgla[^\n]*" functions "${table}")
if(NOT functions MATCHES "BasicState")
  message(FATAL_ERROR "There is no function of a state in\n${table}")
endif()
list(FILTER functions EXCLUDE REGEX "_no_exceptions") # the end of the name under these options
if(functions)
  list(JOIN functions "\n" functions)
  message(FATAL_ERROR "These need MSGLA_ABI_TAG:\n${functions}")
endif()
