// Passes one State through each `advance` that the CPU supports, and prints their ABI names.
#include <cmath>
#include <cstdio>
#include <msgla/msgla.hpp>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "advance.hpp"

using namespace msgla;

namespace {

std::vector<Advance*> list_supported_functions() {
#ifdef DISPATCH
  return {advance_dispatched};
#else
  std::vector<Advance*> functions{advance_sse2, advance_no_heap};
  if (__builtin_cpu_supports("x86-64-v3")) functions.push_back(advance_avx2);
  if (__builtin_cpu_supports("x86-64-v4")) functions.push_back(advance_avx512);
  return functions;
#endif
}

void require(bool condition, const char* message) {
  if (!condition) throw std::logic_error(message);
}

}  // namespace

int main() {
  constexpr Index row_count = 21;
  const Weights<Shape> weights{InitialValues{}};
  const std::byte* packed_weights = WeightsView<Shape>(weights).data;
  ThreadPool pool{2};
  Stack<Shape, Cpu, Recurrent> stack{weights};
  State<Shape> state;
  State<Shape> expected_state;

  for (Advance* advance : list_supported_functions()) {
    std::vector<float> actual(row_count * Shape::hidden);
    for (std::size_t i = 0; i < actual.size(); ++i) actual[i] = std::sin(static_cast<float>(i));
    std::vector<float> expected = actual;
    const Rows actual_rows{actual.data(), row_count, Shape::hidden};
    const Rows expected_rows{expected.data(), row_count, Shape::hidden};

    // The second call continues this file's state, and this file then continues its result.
    stack.forward(state, actual_rows.slice(0, 5), actual_rows.slice(0, 5));
    const char* name = advance(packed_weights, state, actual_rows.slice(5, 11), pool);
    stack.forward(state, actual_rows.slice(16, 5), actual_rows.slice(16, 5));
    stack.forward(expected_state, expected_rows, expected_rows);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      require(std::abs(actual[i] - expected[i]) < 1e-5F, "the outputs differ");
    }

    try {
      advance(packed_weights, state, actual_rows.columns(0, 7), pool);
      require(false, "rows of 7 columns were accepted");
    } catch (const Error& error) {
      require(std::string_view(error.what()).find("20 x 7") != std::string_view::npos,
              error.what());
    }
    std::printf("<%s>", name);
  }
}
