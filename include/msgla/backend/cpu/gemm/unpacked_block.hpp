// The GEMM of an integer format for many rows. It decodes a block of weights once, to the bytes
// that the kernel multiplies, and reuses them from the cache. Its result is bitwise that of
// PanelGemm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "msgla/backend/cpu/gemm/formats/integers.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Up to `max_depth` inputs of a full panel.
template <class Codes>
class UnpackedBlock {
  using Format = IntegerFormat<Codes>;
  using Kernel = IntegerKernel<Codes>;
  using Input = InputGroup<Codes>;

 public:
  static constexpr int max_depth = 512;
  static constexpr int depth_multiple = 2 * Codes::group_size;
  static constexpr int tile_height = 4;
  static constexpr int min_row_count = 16;  // to amortize the decoding

  /// y = addend + x W^T, for the `lines` of x.cols groups and a multiple of `tile_height` rows.
  /// `addend` may be null or y.
  MSGLA_NOINLINE static void multiply(Rows<const Input> x, Rows<const Word> lines,
                                      Rows<const float> addend, Rows<float> y) {
    Group groups[to_size(max_depth / Codes::group_size)];
    for (int g = 0; g < x.cols; ++g) groups[g].unpack(lines, g);

    // The tiles divide the prefetching of the next block.
    const auto bytes = to_size(lines.rows) * panel_width * sizeof(Word);
    const Index tile_count = y.rows / tile_height * (panel_width / tile_width);
    PrefetchCursor cursor{reinterpret_cast<std::uintptr_t>(lines.data) + bytes,
                          ceil_div(bytes, to_size(tile_count * x.cols * quad_count))};
    for (Index row = 0; row < y.rows; row += tile_height) {
      for (int column = 0; column < panel_width; column += tile_width) {
        multiply_tile(x.slice(row, tile_height), groups, column,
                      addend.data != nullptr ? addend[row] + column : nullptr, addend.stride,
                      y[row] + column, y.stride, cursor);
      }
    }
  }

 private:
  static constexpr int quad_count = Codes::group_size / 4;
  static constexpr int tile_width = (vector_register_count == 32 ? 4 : 2) * native_lane_count;

  struct alignas(64) Group {
    float scales[panel_width];
    Word levels[to_size(quad_count)][panel_width];

    MSGLA_INLINE void unpack(Rows<const Word> lines, int g) {
      for (int c = 0; c < panel_width; c += native_lane_count) {
        Floats::from_bits(unpack_bf16(load_words(lines[Format::get_scale_line(g)] + c), g % 2))
            .store(scales + c);
        MSGLA_UNROLL
        for (int quad = 0; quad < quad_count; ++quad) {
          const Words unpacked =
              Kernel::unpack_levels(load_words(lines[Format::get_code_line(g, 4 * quad)] + c),
                                    quad % codes_per_byte<Codes>);
          std::memcpy(levels[quad] + c, &unpacked, sizeof unpacked);
        }
      }
    }
  };

  struct PrefetchCursor {
    std::uintptr_t address;
    std::size_t stride;
  };

  MSGLA_INLINE static void multiply_tile(Rows<const Input> x, const Group* groups, int column,
                                         const float* addend, Index addend_stride, float* y,
                                         Index y_stride, PrefetchCursor& cursor) {
    GemmAccumulator<tile_height, tile_width> acc([&](int r, int c) MSGLA_INLINE_LAMBDA {
      return addend != nullptr ? Floats::load(addend + r * addend_stride + c) : Floats(0.0F);
    });
    for (int g = 0; g < x.cols; ++g) {
      const Group& group = groups[g];
      const Rows<const Input> inputs = x.columns(g, 1);
      if (g < tile_height) {  // the next tile's outputs, a row at a time
        const auto offset = to_size((tile_height + g) * y_stride) * sizeof(float);
        MSGLA_UNROLL
        for (int c = 0; c < tile_width; c += line_outputs) {
          prefetch(reinterpret_cast<std::uintptr_t>(y + c) + offset);
        }
      }
      typename Kernel::template Tile<tile_height, tile_width> tile(inputs);
      MSGLA_UNROLL
      for (int quad = 0; quad < quad_count; ++quad) {
        prefetch(cursor.address);
        cursor.address += cursor.stride;
        tile.add_products(inputs, quad, [&](int c) MSGLA_INLINE_LAMBDA {
          return load_words(group.levels[quad] + column + c);
        });
      }
      tile.visit([&](int r, int c, Floats dot_products) MSGLA_INLINE_LAMBDA {
        acc.at(r, c) = fma(dot_products, Floats::load(group.scales + column + c) * inputs[r]->scale,
                           acc.at(r, c));
      });
    }
    acc.visit([&](int r, int c, Floats sum)
                  MSGLA_INLINE_LAMBDA { sum.store(y + r * y_stride + c); });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
