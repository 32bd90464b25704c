// The tokenizer behind a C interface, for tokenizer_speed.py. An error terminates the program.
#include <cstddef>
#include <vector>

#include "msgla/byte_level_bpe.hpp"
#include "msgla/io/tokenizer.hpp"

extern "C" {

const char* get_version() { return MSGLA_BENCH_VERSION; }

const char* get_compiler() { return MSGLA_BENCH_COMPILER; }

const msgla::Tokenizer* load_tokenizer(const char* directory) {
  return new msgla::Tokenizer(directory);
}

/// The result is valid until the next call.
const msgla::Token* encode_text(const msgla::Tokenizer* tokenizer, const char* text,
                                std::size_t size, std::size_t* token_count) {
  static std::vector<msgla::Token> tokens;
  tokens = tokenizer->encode({text, size});
  *token_count = tokens.size();
  return tokens.data();
}
}
