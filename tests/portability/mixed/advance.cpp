#include "advance.hpp"

#include <msgla/msgla.hpp>
#include <span>

using namespace msgla;

const char* ADVANCE([[maybe_unused]] const std::byte* weights, State<Shape>& state,
                    Rows<float> rows, ThreadPool& pool) {
#ifdef MSGLA_NO_HEAP
  const WeightsView<Shape> view{weights};
#else
  static const Weights<Shape> local_weights{InitialValues{}};
  const WeightsView<Shape> view = local_weights;
#endif
  static Stack<Shape> stack{view, Cpu{pool}};
  const Rows<float> prefix = rows.slice(0, rows.rows - 1);
  stack.forward(state, prefix, prefix);
  const std::span<float, Shape::hidden> last_row(rows[prefix.rows], Shape::hidden);
  stack.step(state, last_row, last_row);
  return abi_name;
}
