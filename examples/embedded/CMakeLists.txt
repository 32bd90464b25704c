# A standalone project, for the host or, with a --toolchain from board/, for a microcontroller
# without an operating system. docs/embedded.md walks through it.

cmake_minimum_required(VERSION 4.4)
project(embedded LANGUAGES CXX)

add_subdirectory(../.. msgla)

add_compile_options(-Wall -Wextra -Wshadow -Wpedantic)
add_subdirectory(board)

set(STORY_WEIGHTS int8 CACHE STRING "The format of the story's weights")
add_executable(story story.cpp)
target_link_libraries(story PRIVATE msgla::msgla board)
msgla_embed(story CHECKPOINT ../lm/demo-model NAME novels WEIGHTS ${STORY_WEIGHTS})

add_executable(scale scale/scale.cpp)
target_link_libraries(scale PRIVATE msgla::msgla board)
msgla_embed(scale CHECKPOINT scale/model NAME weigher)

if(TARGET msgla::io AND NOT CMAKE_CROSSCOMPILING)
  add_executable(train_scale EXCLUDE_FROM_ALL scale/train.cpp)
  target_link_libraries(train_scale PRIVATE msgla::msgla msgla::io)
  target_compile_features(train_scale PRIVATE cxx_std_23)
  msgla_add_config(train_scale CONFIG scale/model/config.json NAME Config)
endif()
