// Instantiates the kernels that issue bulk copies. .ci/headers checks the imports of its cubin.
#include <msgla/cuda.cuh>

using Model = msgla::ModelConfig<msgla::Config<msgla::Hidden<64>>, msgla::Blocks<1>>;

void run_stack(msgla::Stack<Model, msgla::Cuda>& stack, msgla::State<Model, msgla::Cuda>& state,
               msgla::Rows<__nv_bfloat16> rows) {
  stack.forward(state, rows, rows);
}
