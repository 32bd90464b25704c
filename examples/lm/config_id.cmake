# Prints an id that equal config types share:  CONFIG=<config.json> cmake -P config_id.cmake
#
# The path comes from the environment, where no character of it is special. With PROGRAM=lm, the
# config must be that of a language model.

cmake_minimum_required(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/../../cmake/MsglaAddConfig.cmake")

set(config "$ENV{CONFIG}")
msgla_config_header(header CONFIG "${config}" NAME Config)
if("$ENV{PROGRAM}" STREQUAL "lm" AND NOT header MATCHES "Vocab<")
  _msgla_fail("is not a language model: it needs num_hidden_layers, and a vocab_size above 0")
endif()
string(SHA256 digest "${header}")
string(SUBSTRING "${digest}" 0 12 id)
message(NOTICE "${id}")
