// The arguments and the epilogues of a GEMM: y = epilogue(x W^T), accumulated in fp32.
//
// An epilogue is written once for all backends. For a vector of columns of one output row:
//
//   load(columns, row)         reads its operands; a kernel may call it before the main loop
//   (operands, acc)            gives the outputs, if pair_offset is 0
//   (operands, acc, pair_acc)  otherwise: pair_acc is from the weight rows pair_offset further on
//
// A kernel that cannot fuse it has two alternatives. If `is_linear`, it starts its accumulators
// from get_addend(). If not, gemm_unfused stores x W^T in `accumulators` and applies it row-wise.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "msgla/core/views.hpp"
#include "msgla/ops/formulas.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <class Matrix, class T, class Out = T>
struct GemmArgs {
  using Input = T;
  using Output = Out;

  Rows<const T> x;                 // [M, K]
  Matrix weight;                   // [weight rows, K]
  Rows<Out> y;                     // [M, N]
  Rows<const Segment> segments{};  // [1, sequences] or null; y may be skipped if all are empty
  std::byte* scratch = nullptr;    // of Matrix::get_scratch_bytes(M, K)
};

template <class B, class Out = B::Scalar>
using GemmArgsFor = GemmArgs<typename B::Matrix, typename B::Scalar, Out>;

/// Independent GEMMs, which a backend may run as one grouped GEMM.
template <class Args, int N = 1>
using GemmGroup = PerBranch<Args, N>;

template <class Args>
GemmGroup<Args> make_gemm_group(const Args& args) {
  return {{args}};
}

struct MatrixShape {
  int rows;
  int cols;
};

/// A GemmGroup whose weight i has the constant shape GetShape{}(i), for kernels that need one.
template <class Args, int N, std::default_initializable GetShape>
struct ShapedGemmGroup : GemmGroup<Args, N> {};

template <class Args, int N, class GetShape>
ShapedGemmGroup<Args, N, GetShape> attach_shapes(const GemmGroup<Args, N>& gemms,
                                                 GetShape /*get_shape*/) {
  return {gemms};
}

/// One GEMM, whose weight is [RowCount, ColumnCount].
template <int RowCount, int ColumnCount, class Args>
auto make_gemm_group(const Args& args) {
  return attach_shapes(make_gemm_group(args),
                       [](int) { return MatrixShape{RowCount, ColumnCount}; });
}

template <class E>
concept Epilogue = std::is_trivially_copyable_v<E> && requires {
  { E::is_linear } -> std::convertible_to<bool>;
  { E::pair_offset } -> std::convertible_to<int>;
};

struct NoOperands {};

/// y = x W^T
struct IdentityEpilogue {
  static constexpr bool is_linear = true;
  static constexpr int pair_offset = 0;

  MSGLA_HOST_DEVICE static NoOperands load(auto /*columns*/, Index /*row*/) { return {}; }

  template <class V>
  MSGLA_HOST_DEVICE MSGLA_INLINE V operator()(NoOperands /*operands*/, V acc) const {
    return acc;
  }
};

/// y = residual + x W^T
template <class T>
struct ResidualEpilogue {
  static constexpr bool is_linear = true;
  static constexpr int pair_offset = 0;

  Rows<const T> residual;  // [M, N]; may be y

  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load(auto columns, Index row) const {
    return columns.load(residual[row]);
  }

  template <class V>
  MSGLA_HOST_DEVICE MSGLA_INLINE V operator()(V residual_values, V acc) const {
    return residual_values + acc;
  }
};

/// y = silu(x Wgate^T) * x Wup^T, where W stacks Wgate and Wup, each padded to 16 rows.
template <class T, int N>
struct SwigluEpilogue {
  static constexpr bool is_linear = false;
  static constexpr int column_count = N;
  static constexpr int pair_offset = round_up(N, 16);

  Rows<T> accumulators;             // [M, 2 * pair_offset]; its first N columns may be y
  bool saves_accumulators = false;  // if false, a fused kernel does not write them

  MSGLA_HOST_DEVICE static NoOperands load(auto /*columns*/, Index /*row*/) { return {}; }

  template <class V>
  MSGLA_HOST_DEVICE MSGLA_INLINE V operator()(NoOperands /*operands*/, V gate, V up) const {
    return silu(gate) * up;
  }
};

/// The matrix that a linear epilogue adds to x W^T; null for none.
template <class Out>
Rows<const Out> get_addend(IdentityEpilogue /*epilogue*/) {
  return {};
}

template <class Out>
Rows<const Out> get_addend(const ResidualEpilogue<Out>& epilogue) {
  return epilogue.residual;
}

/// An epilogue whose backward pass may need x W^T.
template <class E>
concept SavingEpilogue =
    Epilogue<E> && requires(const E& epilogue) { epilogue.saves_accumulators; };

/// Whether a fused kernel must store x W^T as well.
template <Epilogue E>
bool saves_accumulators(const E& epilogue) {
  if constexpr (SavingEpilogue<E>) {
    return epilogue.saves_accumulators;
  } else {
    return false;
  }
}

/// Calls `epilogue` with one accumulator or with both, as it requires.
template <Epilogue E, class Operands, class V>
MSGLA_HOST_DEVICE MSGLA_INLINE V apply_epilogue(const E& epilogue, const Operands& operands, V acc,
                                                [[maybe_unused]] V pair_acc) {
  if constexpr (E::pair_offset > 0) {
    return epilogue(operands, acc, pair_acc);
  } else {
    return epilogue(operands, acc);
  }
}

/// The row-wise op that applies an epilogue to its stored accumulators.
template <Epilogue E, class Out>
struct UnfusedEpilogue {
  static constexpr int width = E::column_count + E::pair_offset;

  E epilogue;
  Rows<Out> y;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(y.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    const auto* acc = epilogue.accumulators[row];
    group.for_each_column(ColumnCount<E::column_count>{}, [&](auto columns) {
      columns.store(y[row], apply_epilogue(epilogue, epilogue.load(columns, row), columns.load(acc),
                                           columns.load(acc + E::pair_offset)));
    });
  }
};

/// y = x W^T, for a single GEMM.
template <class B, class Out>
void multiply(B& backend, Rows<const typename B::Scalar> x, typename B::Matrix weight, Rows<Out> y,
              std::byte* scratch) {
  backend.gemm(make_gemm_group(GemmArgsFor<B, Out>{x, weight, y, {}, scratch}), IdentityEpilogue{});
}

/// `gemms` is a group of one GEMM.
template <class B, class Group, Epilogue E>
void gemm_unfused(B& backend, const Group& gemms, const E& epilogue) {
  using Out = std::remove_pointer_t<decltype(gemms[0].y.data)>;
  if constexpr (std::same_as<decltype(epilogue.accumulators), Rows<Out>>) {
    Group linear_part = gemms;  // which keeps its constant shape
    linear_part[0].y = epilogue.accumulators;
    backend.gemm(linear_part, IdentityEpilogue{});
  } else {
    multiply(backend, gemms[0].x, gemms[0].weight, epilogue.accumulators, gemms[0].scratch);
  }
  backend.run(UnfusedEpilogue<E, Out>{epilogue, gemms[0].y});
}

}  // namespace msgla::inline MSGLA_ABI::detail
