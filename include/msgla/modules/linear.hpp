// A linear projection as a standalone module, on the layer's GEMMs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

#include "msgla/core/arena.hpp"
#include "msgla/ops/backend.hpp"
#include "msgla/ops/linear.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail {

/// The sizes of a Linear, and the offsets in its one buffer.
template <Backend B>
struct LinearLayout {
  using Element = B::Matrix::Element;

  int input_size;
  int output_size;
  int max_batch_rows;  // few without a heap, where the scratch is static memory
  Region<Element> weight;
  Region<float> bias;
  Region<std::byte> scratch;
  std::size_t bytes;

  constexpr LinearLayout(int input_count, int output_count, Arena<typename B::Memory> arena = {})
      : input_size(input_count),
        output_size(output_count),
        max_batch_rows(has_heap ? B::get_max_batch_tokens(input_size, Chunkwise<>{})
                                : B::get_max_batch_tokens(input_size, Recurrent{})),
        weight(arena.template allocate<Element>(
            B::Matrix::get_element_count(output_size, input_size))),
        bias(arena.template allocate<float>(output_size)),
        scratch(arena.template allocate<std::byte>(
            B::Matrix::get_scratch_bytes(max_batch_rows, input_size))),
        bytes(arena.bytes()) {}
};

}  // namespace detail

/// y = x W^T + bias. It owns a copy of W in the backend's weight format. With `InputSize` and
/// `OutputSize` it needs no heap; without them, it takes its sizes from W.
template <Backend B = Cpu, int InputSize = 0, int OutputSize = 0>
class Linear {
  static constexpr bool has_static_sizes = InputSize > 0 && OutputSize > 0;
  static_assert(has_static_sizes || (InputSize == 0 && OutputSize == 0),
                "msgla: Linear needs a positive InputSize and OutputSize, or neither");

  using Layout = detail::LinearLayout<B>;
  using Storage =
      std::conditional_t<has_static_sizes,
                         detail::Storage<Layout{InputSize, OutputSize}.bytes, typename B::Memory>,
                         BufferOn<B, std::byte>>;

 public:
  using Scalar = B::Scalar;

  /// `weight` is [outputs, inputs], in host memory.
  explicit Linear(Rows<const float> weight, B backend = {})
      : layout_(make_layout(weight)), storage_(make_storage()), backend_(std::move(backend)) {
    if constexpr (detail::HostBackend<B>) {
      B::Matrix::pack(weight, layout_.weight.resolve(storage_.data()));
    } else {
      Buffer<std::byte, HostMemory> packed(layout_.bias.offset);
      B::Matrix::pack(weight, layout_.weight.resolve(packed.data()));
      B::Memory::copy(storage_.data(), packed.data(), packed.size());
    }
  }

  /// `bias` is [outputs], in host memory.
  Linear(Rows<const float> weight, std::span<const float> bias, B backend = {})
      : Linear(weight, std::move(backend)) {
    if (std::ssize(bias) != weight.rows) {
      detail::fail("Linear: bias must have ", weight.rows, " elements, got ", bias.size());
    }
    B::Memory::copy(layout_.bias.resolve(storage_.data()), bias.data(), bias.size_bytes());
    has_bias_ = true;
  }

  /// `x` is [rows, inputs] and `y` is [rows, outputs]. They must not overlap.
  void forward(Rows<const Scalar> x, Rows<Scalar> y) {
    detail::check_rows(backend_, "x", x, x.rows, layout_.input_size);
    detail::check_rows(backend_, "y", y, x.rows, layout_.output_size);
    if (detail::overlaps<Scalar>(x, y)) detail::fail("y overlaps x");
    [[maybe_unused]] const auto guard = backend_.enter();
    std::byte* memory = storage_.data();
    const detail::LinearWeights<typename B::Matrix> weights{
        {layout_.weight.resolve(memory), layout_.output_size, layout_.input_size},
        has_bias_ ? layout_.bias.resolve(memory) : nullptr};
    for (Index first = 0; first < x.rows; first += layout_.max_batch_rows) {
      const Index row_count = std::min<Index>(layout_.max_batch_rows, x.rows - first);
      detail::apply_linear(backend_, weights, x.slice(first, row_count), y.slice(first, row_count),
                           {}, layout_.scratch.resolve(memory));
    }
  }

  [[nodiscard]] B& backend() { return backend_; }

 private:
  static int validate_size(Index size) {
    constexpr int max_size = std::numeric_limits<int>::max() / 2;
    if (size < 1 || size > max_size) {
      detail::fail("Linear: the weight's row and column counts must be in [1, ", max_size,
                   "], got ", size);
    }
    return static_cast<int>(size);
  }

  static Layout make_layout(Rows<const float> weight) {
    const int output_size = has_static_sizes ? OutputSize : validate_size(weight.rows);
    const int input_size = has_static_sizes ? InputSize : validate_size(weight.cols);
    detail::check_shape("weight", weight, output_size, input_size);
    return {input_size, output_size};
  }

  [[nodiscard]] Storage make_storage() const {
    if constexpr (has_static_sizes) {
      return {};
    } else {
      return Storage(layout_.bytes);
    }
  }

  Layout layout_;
  Storage storage_;
  B backend_;
  bool has_bias_ = false;
};

}  // namespace msgla::inline MSGLA_ABI
