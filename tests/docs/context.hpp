// The names that the manual's snippets use without declaring them, in a namespace for each page.
#pragma once

#include <array>
#include <iostream>
#include <msgla/io.hpp>
#include <msgla/threads.hpp>
#include <msgla/train.hpp>
#include <span>
#include <vector>

#ifndef __CUDACC__
#include <msgla/calibration.hpp>
#endif

using namespace msgla;

using Tiny = Config<Hidden<64>, Scales<1, 2, 4>, Heads<2, 1, 1>>;
using Model = ModelConfig<Tiny, Blocks<4>, Mlp<192>, Vocab<256>>;
using Shape = Model;

#ifdef __CUDACC__

namespace gpu_md {
using Shape = Tiny;
extern cudaStream_t stream;
extern __nv_bfloat16 *x, *y;
extern int batch, tokens, hidden;
}  // namespace gpu_md

#else

namespace api_md {
extern const Weights<Tiny> weights;
extern Layer<Tiny> layer;
extern State<Tiny> state;
extern Rows<float> x, y, routes, q, k, v, log_gate;
extern std::array<float, Tiny::hidden> in, out;
extern std::vector<int> offsets, streams;
extern Cpu backend;
extern std::span<std::byte> weight_memory, state_memory, workspace;
extern std::vector<std::span<const float>> tensors;
extern int max_batch_tokens;
}  // namespace api_md

namespace checkpoints_md {
extern std::vector<Token> generated;
}  // namespace checkpoints_md

namespace cpu_md {
extern const Weights<Shape, CpuInt8> weights;
}  // namespace cpu_md

namespace training_md {
extern std::vector<Token> batch;
}  // namespace training_md

#endif
