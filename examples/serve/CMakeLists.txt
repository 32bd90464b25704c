add_executable(serve serve.cu)
target_link_libraries(serve PRIVATE msgla::cuda msgla::io)
msgla_add_config(serve CONFIG "${PROJECT_SOURCE_DIR}/examples/lm/demo-model/config.json" NAME Config)
msgla_configure_target(serve)
