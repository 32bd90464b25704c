// What training requires of a backend, beyond the Backend concept.
#pragma once

#include <concepts>
#include <cstddef>

#include "msgla/ops/backend.hpp"
#include "msgla/ops/backward/gla.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The training backend of `B`. Its `attend` saves in its scratch what `attend_backward` needs.
template <class B>
class Training;

/// A weight matrix in the backend's GEMM format, and its fp32 master copy.
template <class Matrix>
struct MixedPrecisionMatrix {
  Matrix packed;
  Rows<const float> master;
};

/// `async` work may run at any time before the next `join`: on a GPU, on a side stream.
enum class LaunchPolicy { in_order, async };

template <class B, class T = B::Scalar>
concept TrainingBackend =
    Backend<Training<B>> &&
    requires(Training<B>& backend, Rows<T> rows, Rows<float> floats,
             MixedPrecisionMatrix<typename B::Matrix> weight, B::Matrix::Element* packed,
             const Attention<T, 1, 1, LogGate<T>, 1>& attention,
             const PerBranch<GlaGradients<T>, 1>& gradients, std::byte* scratch) {
      { Training<B>::max_logit_count } -> std::convertible_to<int>;  // at a time
      /// tokens * hidden of an efficient forward and backward pass
      { Training<B>::preferred_activation_count } -> std::convertible_to<int>;
      {
        Training<B>::template get_gla_backward_bytes<1>(GlaCapacity{})
      } -> std::same_as<std::size_t>;
      backend.attend_backward(attention, gradients, scratch);
      backend.compute_input_gradient(rows, weight, rows);                           // dx = dy W
      backend.accumulate_weight_gradient(rows, rows, floats, LaunchPolicy::async);  // dW += dy^T x
      backend.accumulate_row_sum(rows, floats, LaunchPolicy::async);  // the same with dy = 1
      backend.join();
      backend.pack(floats, packed);  // Matrix::pack, in the backend's memory
    };

}  // namespace msgla::inline MSGLA_ABI::detail
