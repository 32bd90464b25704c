# Builds and runs embed.cpp for one checkpoint. MsglaEmbed.cmake gives the upper-case variables.

cmake_minimum_required(VERSION 4.4)
project(msgla_embed LANGUAGES CXX)

include(../Dependencies.cmake)
include(../MsglaAddConfig.cmake)
msgla_require_json()

add_executable(embed embed.cpp)
target_compile_features(embed PRIVATE cxx_std_20)
target_compile_options(embed PRIVATE -O1)
target_compile_definitions(embed PRIVATE "EMBED_BACKEND=${BACKEND}")
target_include_directories(embed SYSTEM PRIVATE ${INCLUDES})
target_link_libraries(embed PRIVATE nlohmann_json::nlohmann_json)
msgla_add_config(embed CONFIG "${CHECKPOINT}/config.json" NAME Config)

add_custom_target(source ALL COMMAND embed "${CHECKPOINT}" ${NAME} "${OUT}" VERBATIM)

# The headers define the weights' layout, so the parent's rule must rerun when one changes.
string(REGEX REPLACE "[[*?]" "[\\0]" patterns "${INCLUDES}")
list(TRANSFORM patterns APPEND "/msgla/*.hpp")
file(GLOB_RECURSE headers ${patterns})
string(REGEX REPLACE "[ #]" "\\\\\\0" rule "${OUT}:;${headers}")
string(REPLACE "$" "$$" rule "${rule}")
list(JOIN rule " " rule)
file(WRITE "${OUT}.d" "${rule}\n")
