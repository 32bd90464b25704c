// The format bf16_dot: the weights of bf16, times inputs that are rounded to bf16 too. The products
// are exact, and accumulate in fp32.
#pragma once

#include <bit>

#include "msgla/backend/cpu/gemm/formats/floats.hpp"
#include "msgla/backend/cpu/gemm/kernels/kernel.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

#ifdef MSGLA_HAS_BF16_DOT

/// Words that an Accumulator multiplies as two bf16 numbers each.
struct Bf16Pairs {
  Words words;

  MSGLA_INLINE friend Floats fma(Bf16Pairs x, Floats w, Floats acc) {
    return dot_bf16(acc, std::bit_cast<Words>(w), x.words);
  }
};

struct Bf16DotFormat : FloatFormat<2> {
  using Input = Word;
  static constexpr int inputs_per_element = 2;

  MSGLA_NOINLINE static void quantize_inputs(const float* __restrict x, int input_count,
                                             Word* pairs) {
    const Index pair_count = input_count / 2;
    for (Index i = 0; i < pair_count; ++i)
      pairs[i] = to_bf16(x[2 * i]) | to_bf16(x[2 * i + 1]) << 16U;
    if (input_count % 2 != 0) pairs[pair_count] = to_bf16(x[input_count - 1]);
  }

  template <int Height, int Width, AnyPanelReader Reader>
  MSGLA_INLINE static void multiply(Rows<const Word> x, Count auto input_count, Reader& w,
                                    GemmAccumulator<Height, Width>& acc) {
    const auto line_count = transform_count(input_count, [](int n) { return ceil_div(n, 2); });
    for_each_index<Reader::unroll_count>(line_count, [&](Index line) MSGLA_INLINE_LAMBDA {
      w.template prefetch_next<Width>();
      acc.add_outer_product(
          [&](int r) MSGLA_INLINE_LAMBDA { return Bf16Pairs{broadcast_word(x[r] + line)}; },
          [&](int c) MSGLA_INLINE_LAMBDA { return load_floats(w.get_address(0, c)); });
      w.advance(1);
    });
  }
};

#else

/// Without such an instruction, the kernel of bf16 multiplies the rounded inputs.
struct Bf16DotFormat : FloatFormat<2> {
  MSGLA_NOINLINE static void quantize_inputs(const float* __restrict x, int input_count,
                                             float* rounded) {
    for (int i = 0; i < input_count; ++i) rounded[i] = std::bit_cast<float>(to_bf16(x[i]) << 16U);
  }
};

#endif

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
