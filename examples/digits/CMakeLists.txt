# The spoken-digit firmware. firmware.py writes its inputs, and configures this project.

cmake_minimum_required(VERSION 4.4)
project(digits LANGUAGES CXX)

set(DIGITS_INPUTS "" CACHE PATH "Has the directory `model`, frames.csv and last_frames.csv")

add_subdirectory(../.. msgla)

add_compile_options(-Wall -Wextra -Wshadow -Wpedantic)
add_subdirectory(../embedded/board board)

add_executable(firmware firmware.cpp)
target_include_directories(firmware PRIVATE "${DIGITS_INPUTS}")
target_link_libraries(firmware PRIVATE msgla::msgla board)
msgla_embed(firmware CHECKPOINT "${DIGITS_INPUTS}/model" NAME digits WEIGHTS int8)
