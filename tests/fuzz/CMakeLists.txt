# Only `run`, in this directory, builds the fuzzer: it needs Clang's run-time libraries.

add_executable(fuzz_readers EXCLUDE_FROM_ALL readers.cpp)
target_include_directories(fuzz_readers PRIVATE ..)
target_link_libraries(fuzz_readers PRIVATE msgla::msgla msgla::byte_level_bpe)
msgla_configure_target(fuzz_readers)

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz_readers PRIVATE -O1 -gline-tables-only ${sanitizers})
target_link_options(fuzz_readers PRIVATE ${sanitizers})
