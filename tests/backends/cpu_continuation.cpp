#include "backends/cpu_continuation.hpp"

#include "msgla/msgla.hpp"
#include "support/golden_files.hpp"

void msgla::test::continue_on_cpu(std::span<std::byte> saved, Rows<float> rows) {
  const Weights<CrossBackendModel> weights(fill_exact_values);
  Stack<CrossBackendModel, Cpu, Recurrent> stack{weights};
  State<CrossBackendModel> state;
  state.load(saved, weights);
  stack.forward(state, rows, rows);
  state.save(saved, weights);
}
