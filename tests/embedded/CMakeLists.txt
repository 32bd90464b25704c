# The embedded examples and tests, for a board. .ci/embedded builds and runs them.

cmake_minimum_required(VERSION 4.4)
project(embedded_tests LANGUAGES CXX)

add_subdirectory(../../examples/embedded examples)

option(ALL_FORMATS "Also count the instructions of a step in each weight format" OFF)
add_compile_options(-Wall -Wextra -Wshadow -Wpedantic)

set(programs scale story)
macro(add_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE msgla::msgla board)
  list(APPEND programs ${name})
endmacro()

add_program(layer_test layer_test.cpp)
add_program(kernel_test kernel_test.cpp)

if(ALL_FORMATS)
  add_program(story_int4 ../../examples/embedded/story.cpp)
  msgla_embed(story_int4 CHECKPOINT ../../examples/lm/demo-model NAME novels WEIGHTS int4)
  foreach(width 16 32)
    foreach(format f32 int8 int4)
      add_program(step_${width}_${format} step_cost.cpp)
      target_compile_definitions(step_${width}_${format} PRIVATE WIDTH=${width} WEIGHTS=${format})
    endforeach()
  endforeach()
endif()

list(TRANSFORM programs REPLACE ".+" "$<TARGET_FILE:\\0>\n")
string(JOIN "" content ${programs})
file(GENERATE OUTPUT programs.txt CONTENT "${content}")
