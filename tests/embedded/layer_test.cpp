// An int4 layer on a board, with more static scratch than a build with a heap would keep inline.
#include <algorithm>
#include <array>
#include <board.hpp>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <msgla/msgla.hpp>
#include <span>

#include "test_support.hpp"

namespace {

using LayerConfig = msgla::Config<msgla::Hidden<64>, msgla::ShortConv<2>>;
using View = msgla::WeightsView<LayerConfig, msgla::CpuInt4>;
using Frame = std::array<float, LayerConfig::hidden>;

constexpr const auto& weight_bytes = patterned_bytes<View::bytes>;
constexpr View weights{weight_bytes.data()};
msgla::Layer<LayerConfig, msgla::CpuInt4, msgla::Recurrent, 18> layer{weights};
msgla::State<LayerConfig> state;
std::array<std::byte, decltype(state)::saved_bytes> saved;
std::array<Frame, 11> frames;
std::array<Frame, 11> expected;

static_assert(decltype(layer)::scratch_bytes > 48 * std::size_t{1024});

bool do_steps_match(int first, int end) {
  bool all_equal = true;
  for (int t = first; t < end; ++t) {
    Frame out;
    layer.step(state, frames[t], out);
    all_equal = all_equal && out == expected[t] && std::isnormal(out[0]);
  }
  return all_equal;
}

bool does_linear_add_its_bias() {
  constexpr std::array<float, 6> weight{0, 0, 2, 0, 0, -4};
  constexpr std::array<float, 2> bias{10, 20};
  static msgla::Linear<msgla::CpuInt4, 3, 2> linear({weight.data(), 2, 3}, bias);
  std::array<float, 2> out{};
  linear.forward(std::array<float, 3>{1, 1, 1}, out);
  return std::abs(out[0] - 12) < 0.1F && std::abs(out[1] - 16) < 0.1F;
}

#ifdef __riscv
constexpr bool can_flush_denormals = false;
#else
constexpr bool can_flush_denormals = true;
#endif

bool does_state_decay_to_zero() {
  Frame out{};
  for (int t = 0; t < 12'000; ++t) layer.step(state, Frame{}, out);
  const msgla::StatesView<LayerConfig> view = state;
  return std::ranges::all_of(
      std::span(view.get_layer_state(0)[0], decltype(view)::layer_float_count),
      [](float value) { return value == 0; });
}

}  // namespace

bool board::run() {
  float angle = 0;
  for (Frame& frame : frames) std::ranges::generate(frame, [&] { return std::sin(++angle); });
  layer.forward(state, {frames[0].data(), 11, LayerConfig::hidden},
                {expected[0].data(), 11, LayerConfig::hidden});
  state.reset();
  bool passed = check(do_steps_match(0, 5), "steps match one forward call");
  state.save(saved, weights);
  state.reset();
  state.load(saved, weights);
  passed &= check(do_steps_match(5, 11), "a saved state continues");
  passed &= check(!decltype(state)::can_load(saved, View{weight_bytes.data(), 1}),
                  "other weights are rejected");
  saved[200] ^= std::byte{1};
  passed &= check(!decltype(state)::can_load(saved, weights), "a corrupt state is rejected");
  passed &= check(does_linear_add_its_bias(), "Linear runs without a heap");
  if (can_flush_denormals) {
    passed &= check(does_state_decay_to_zero(), "zero inputs leave no denormal");
  }
  const volatile float smallest_normal = FLT_MIN;
  passed &= check(smallest_normal / 2 > 0, "the floating-point mode is unchanged");
  return passed;
}
