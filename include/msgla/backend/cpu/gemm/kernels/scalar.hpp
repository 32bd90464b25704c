// The kernel of kernel.hpp for a machine without SIMD.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "msgla/backend/cpu/gemm/kernels/quad.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

inline constexpr std::string_view instruction_set = "scalar";

template <class Codes>
struct IntegerKernel {
  using Level = std::int8_t;
  static constexpr int level_multiple = codes_per_word<Codes>;
  static constexpr int code_bias = 0;

  static constexpr int get_level_index(int k) { return k; }

  MSGLA_NOINLINE static void add_group(const QuadGroup<Level>& operands, int line_count) {
    const QuadGroup<Level> group = operands;
    group.for_each_quad([&](int first) MSGLA_INLINE_LAMBDA {
      const QuadSums sums =
          compute_dot_products(group.levels, group.codes + first, group.line_width, line_count);
      MSGLA_UNROLL
      for (int c = 0; c < quad_width; ++c) {
        const auto scale =
            std::bit_cast<float>(group.scales[first + c] >> (16 * group.scale_half) << 16U);
        group.y[first + c] = static_cast<float>(sums[to_size(c)]) * (scale * group.input_scale) +
                             group.addend[first + c];
      }
    });
  }

 private:
  MSGLA_INLINE static QuadSums compute_dot_products(const Level* x, const Word* codes,
                                                    Index line_width, int line_count) {
    QuadSums sums{};
    for (int line = 0; line < line_count; ++line, x += codes_per_word<Codes>) {
      const auto* bytes = reinterpret_cast<const std::uint8_t*>(codes + line * line_width);
      MSGLA_UNROLL
      for (int i = 0; i < 4; ++i) {
        MSGLA_UNROLL
        for (int c = 0; c < quad_width; ++c) {
          const std::uint8_t byte = bytes[4 * c + i];
          if constexpr (Codes::bit_count == 8) {
            sums[to_size(c)] += Codes::decode(byte) * x[i];
          } else {
            const auto& [low, high] = level_pairs<Codes, Level>[byte];
            sums[to_size(c)] += low * x[i] + high * x[4 + i];
          }
        }
      }
    }
    return sums;
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
