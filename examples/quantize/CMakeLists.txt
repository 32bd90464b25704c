set(MSGLA_QUANTIZE_CONFIG "${PROJECT_SOURCE_DIR}/examples/embedded/scale/model/config.json"
    CACHE FILEPATH "The config.json that the quantize program is built for")

add_executable(quantize EXCLUDE_FROM_ALL quantize.cpp)
target_link_libraries(quantize PRIVATE msgla::msgla msgla::io)
target_compile_options(quantize PRIVATE -O1) # compiling takes longer than running
msgla_add_config(quantize CONFIG "${MSGLA_QUANTIZE_CONFIG}" NAME Config)
msgla_configure_target(quantize)
