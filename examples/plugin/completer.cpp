// msgla_dispatch compiles this file once for each instruction set. It needs no code for that.
#include "completer.h"

#include <exception>
#include <new>
#include <novels.hpp>
#include <string>
#include <string_view>
#include <vector>

struct Completer {
  msgla::LanguageModel<novels::Shape, novels::Backend> model{novels::weights};
  msgla::State<novels::Shape> state;
  std::string error;
};

// No exception may reach the C caller.

Completer* completer_create() try { return new Completer; } catch (const std::bad_alloc&) {
  return nullptr;
}

void completer_destroy(Completer* completer) { delete completer; }

const char* completer_continue(Completer* completer, const char* prompt, char* text, int size) try {
  std::vector<msgla::Token> tokens;
  for (const char byte : std::string_view(prompt)) {
    tokens.push_back(static_cast<unsigned char>(byte));
  }
  const msgla::Generation greedy{.max_tokens = size, .sampling = {.temperature = 0}};
  msgla::generate(completer->model, completer->state, tokens, greedy,
                  [&](msgla::Token token) { *text++ = static_cast<char>(token); });
  return nullptr;
} catch (const std::exception& error) {
  return completer->error.assign(error.what()).c_str();
}

const char* completer_get_instruction_set() { return msgla::abi_name; }
