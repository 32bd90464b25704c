// Continues a text greedily, byte by byte, from weights in flash.
#include <algorithm>
#include <array>
#include <board.hpp>
#include <novels.hpp>
#include <string_view>

#include "step_timer.hpp"

namespace {

using novels::Shape;

// Scratch for one token at a time.
msgla::LanguageModel<Shape, novels::Backend, msgla::Recurrent, 1> model{novels::weights};
msgla::State<Shape> state;
std::array<float, Shape::vocab> logits;

static_assert(decltype(model)::scratch_bytes + decltype(state)::bytes + sizeof logits < 56'000);

}  // namespace

bool board::run() {
  msgla::error_handler = [](const char* message) { print(message); };
  StepTimer<Shape> timer;
  const auto decode_character = [&](char character) {
    write({&character, 1});
    const std::array<msgla::Token, 1> token{static_cast<unsigned char>(character)};
    timer.measure([&] { model.decode(state, token, logits); });
  };
  // No byte after this prompt is a near tie, which rounding could decide differently on a host.
  for (const char character : std::string_view("The door opened, and the doctor had")) {
    decode_character(character);
  }
  for (int i = 0; i < 64; ++i) {
    decode_character(static_cast<char>(std::ranges::max_element(logits) - logits.begin()));
  }
  print();
  timer.print();
  return true;
}
