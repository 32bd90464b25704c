add_executable(recall EXCLUDE_FROM_ALL recall.cpp)
target_link_libraries(recall PRIVATE msgla::msgla)
msgla_configure_target(recall)
