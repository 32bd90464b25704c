// Guarantees of the CUDA backend alone: streams, graphs, errors, and very large calls.
#include <cmath>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

#include "support/models.hpp"

namespace msgla::test {
namespace {

using oracle::append;
using oracle::slice;

class CudaStream {
 public:
  CudaStream() {
    REQUIRE(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking) == cudaSuccess);
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() { cudaStreamDestroy(stream_); }

  operator cudaStream_t() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

// Capturing fails on any wait or allocation, and misses any work on another stream.
TEST_CASE("a graph captures the first call, and replays correctly at every window offset") {
  const LayerFixture<WithShortConv> fixture;
  const CudaStream stream;
  for (const int length : {1, 3, 131}) {
    CAPTURE(length);
    Layer<WithShortConv, TestBackend> layer{fixture.weights(), TestBackend{stream}};
    State<WithShortConv, TestBackend> state;
    DeviceMatrix in(length, 64);
    DeviceMatrix out(length, 64);
    const Graph graph(stream, [&] { layer.forward(state, in.rows(), out.rows()); });
    const Matrix x = Random().normal_matrix(9 * length, 64);
    Matrix y;
    for (int first = 0; first < 9 * length; first += length) {
      const DeviceMatrix next(slice(x, first, first + length));
      in = next;
      graph.launch(stream);
      append(y, out.to_host());
    }
    CHECK_CLOSE(y, fixture.compute_expected(x));
  }
}

TEST_CASE("a captured call may use memory that its graph allocates") {
  const LayerFixture<Tiny> fixture;
  const CudaStream stream;
  Layer<Tiny, TestBackend> layer{fixture.weights(), TestBackend{stream}};
  State<Tiny, TestBackend> state;
  const Matrix x = Random().normal_matrix(5, 64);
  DeviceMatrix rows(x);
  const Graph graph(stream, [&] {
    Scalar* y = nullptr;
    REQUIRE(cudaMallocAsync(&y, rows.span().size_bytes(), stream) == cudaSuccess);
    layer.forward(state, rows.rows(), {y, 5, 64});
    layer.backend().copy(rows.span().data(), y, rows.span().size_bytes());
    REQUIRE(cudaFreeAsync(y, stream) == cudaSuccess);
  });
  graph.launch(stream);
  layer.backend().wait();
  CHECK_CLOSE(rows.to_host(), fixture.compute_expected(x));
}

/// Rows that repeat with a prime period, so that a large GEMM is cheap to check in full.
template <class T>
std::vector<T> repeat_rows(const Matrix& period, Index row_count) {
  std::vector<T> values;
  for (Index r = 0; r < row_count; ++r) {
    for (const double value : period[r % period.size()])
      values.push_back(static_cast<float>(value));
  }
  return values;
}

// Each size selects another kernel or tile config, and ends inside a tile.
TEST_CASE("GEMMs are correct in every element: with each epilogue, and grouped") {
  constexpr int input_count = 328;
  constexpr int output_count = 1320;
  constexpr int pair_offset = 1328;
  const Matrix x_period = Random(1).normal_matrix(13, input_count);
  const Matrix w_period =
      oracle::map(Random(2).normal_matrix(11, input_count), [](double w) { return w / 16; });
  const Matrix accumulators = oracle::linear(x_period, oracle::flatten(w_period));
  const auto weights = upload(repeat_rows<Scalar>(w_period, 2 * pair_offset));
  TestBackend backend;
  for (const int row_count : {1, 9, 17, 31, 33, 300, 1000, 4001, 13'000}) {
    CAPTURE(row_count);
    const auto x = upload(repeat_rows<Scalar>(x_period, row_count));
    BufferOn<TestBackend> values(std::size_t{2} * pair_offset * row_count);
    const Rows<Scalar> buffer_rows{values.data(), row_count, 2 * pair_offset};
    const Rows<Scalar> y = buffer_rows.columns(0, output_count);
    const auto compute_max_error = [&](auto epilogue) {
      const std::vector<Scalar> actual = download(values);
      double max_error = 0;
      for (int r = 0; r < row_count; ++r) {
        for (int c = 0; c < output_count; ++c) {
          const double expected =
              epilogue(accumulators[r % 13][c % 11], accumulators[r % 13][(c + pair_offset) % 11]);
          const double error =
              std::abs(static_cast<float>(actual[r * buffer_rows.stride + c]) - expected);
          max_error =
              std::isnan(error) ? INFINITY : std::max(max_error, error / (1 + std::abs(expected)));
        }
      }
      return max_error;
    };
    const Rows<const Scalar> in{x.data(), row_count, input_count};
    detail::multiply(backend, in, {weights.data(), output_count, input_count}, y, nullptr);
    CHECK(compute_max_error([](double acc, double /*up*/) { return acc; }) <= tolerance);
    using Args = detail::GemmArgsFor<TestBackend>;
    backend.gemm(detail::make_gemm_group(Args{in, {weights.data(), output_count, input_count}, y}),
                 detail::ResidualEpilogue<Scalar>{y});
    CHECK(compute_max_error([](double acc, double /*up*/) { return 2 * acc; }) <= tolerance);
    CHECK(static_cast<float>(download(values).at(output_count)) == 0);
    backend.gemm(
        detail::make_gemm_group(Args{in, {weights.data(), 2 * pair_offset, input_count}, y}),
        detail::SwigluEpilogue<Scalar, output_count>{buffer_rows});
    CHECK(compute_max_error([](double gate, double up) { return oracle::silu(gate) * up; }) <=
          tolerance);
    const auto make_slice_args = [&](int first, int length) {
      return Args{in.slice(first, length),
                  {weights.data(), output_count, input_count},
                  y.slice(first, length)};
    };
    const int split_row = row_count * 2 / 3;
    backend.gemm(detail::GemmGroup<Args, 2>{{make_slice_args(0, split_row),
                                             make_slice_args(split_row, row_count - split_row)}},
                 detail::IdentityEpilogue{});
    CHECK(compute_max_error([](double acc, double /*up*/) { return acc; }) <= tolerance);
  }
}

TEST_CASE("heads wider than a key tile alternate between recurrent and chunkwise calls") {
  using C = Config<Hidden<32>, Scales<1, 2>, Heads<1, 1>, KeyDim<264>, ValueDim<72>>;
  const LayerFixture<C> fixture;
  Layer<C, TestBackend> layer{fixture.weights()};
  State<C, TestBackend> state;
  const Matrix x = Random().normal_matrix(3000, 32);
  Matrix y;
  for (const int length : {1, 1, 1, 1, 1, 1, 70, 1, 1, 1, 2500, 1, 3, 1, 1, 1, 1, 1, 9}) {
    append(y, run_forward(layer, state, slice(x, std::ssize(y), std::ssize(y) + length)));
  }
  CHECK_CLOSE(y, fixture.compute_expected(slice(x, 0, std::ssize(y))));
}

// On Hopper, a cluster of three CTAs per head. Eleven chunks are too few to split.
TEST_CASE("the norm of a head covers all its slices, in ragged batches and across calls") {
  using C = Config<Hidden<32>, Scales<1, 3>, Heads<2, 1>, KeyDim<40>, ValueDim<168>>;
  const LayerFixture<C> fixture;
  Layer<C, TestBackend> layer{fixture.weights()};
  const std::vector<int> offsets{0, 701, 701, 703, 833};
  States<C, TestBackend> states(4);
  const Matrix x[] = {Random(1).normal_matrix(833, 32), Random(2).normal_matrix(833, 32)};
  const Matrix y[] = {run_forward(layer, states, x[0], {.offsets = offsets}),
                      run_forward(layer, states, x[1], {.offsets = offsets})};
  for (const int i : {0, 2, 3}) {
    CAPTURE(i);
    const auto join_calls = [&](const Matrix(&calls)[2]) {
      Matrix rows = slice(calls[0], offsets[i], offsets[i + 1]);
      append(rows, slice(calls[1], offsets[i], offsets[i + 1]));
      return rows;
    };
    CHECK_CLOSE(join_calls(y), fixture.compute_expected(join_calls(x)));
  }
}

using PaperWide = ModelConfig<Config<Hidden<1024>>, Blocks<2>>;
using FourScales = ModelConfig<Config<Hidden<1024>, Scales<1, 2, 4, 8>>, Blocks<2>>;
using MinimalModel = ModelConfig<
    Config<Hidden<64>, Scales<2, 3>, LastTokenPooling, MeanFusion, NoOutputGate, NoNormWeight>,
    Blocks<3>, Mlp<96>>;

TEST_CASE_TEMPLATE("one token runs through all blocks, on any state of a pool", C, PaperWide,
                   FourScales, MinimalModel) {
  const LayerFixture<C> fixture;
  const CudaStream stream;
  Stack<C, TestBackend, Recurrent, 16> stack{fixture.weights(), TestBackend{stream}};
  States<C, TestBackend> states(3);
  DeviceMatrix row(1, C::hidden);
  const std::vector state_indices{2};
  const Graph graph(
      stream, [&] { stack.forward(states, row.rows(), row.rows(), {.streams = state_indices}); });
  const Matrix x = Random().normal_matrix(21, C::hidden);
  Matrix y;
  for (const oracle::Vector& token : x) {
    const DeviceMatrix next(Matrix{token});
    row = next;
    graph.launch(stream);
    append(y, row.to_host());
  }
  CHECK_CLOSE(y, fixture.compute_expected(x));
}

// These shapes leave only a kilobyte or so of Hopper's shared memory free.
TEST_CASE_TEMPLATE("one token of the paper's models is one kernel on Hopper", C, PaperWide,
                   FourScales) {
  const LayerFixture<C> fixture;
  const CudaStream stream;
  Stack<C, TestBackend, Recurrent, 16> stack{fixture.weights(), TestBackend{stream}};
  State<C, TestBackend> state;
  DeviceMatrix row(1, C::hidden);
  std::size_t kernel_count = 0;
  const Graph graph(stream, [&] {
    stack.forward(state, row.rows(), row.rows());
    cudaStreamCaptureStatus status{};
    cudaGraph_t captured_graph = nullptr;
    REQUIRE(cudaStreamGetCaptureInfo(stream, &status, nullptr, &captured_graph) == cudaSuccess);
    REQUIRE(cudaGraphGetNodes(captured_graph, nullptr, &kernel_count) == cudaSuccess);
  });
  const auto context = detail::gpu::LaunchContext::create_on_current_device(stream);
  const bool fits =
      sizeof(Scalar) == 2 && context.shared_bytes >= 227 * 1024 && context.sm_count >= 128;
  CHECK((kernel_count == 4) == fits);  // with the plan, the input's copy and the final norm
}

TEST_CASE("the megakernel finds every pointer of an op, and rejects one that it cannot relocate") {
  std::vector<float> weights(8);
  std::vector<float> state(8);
  std::vector<float> workspace(64);
  detail::gpu::ExchangeBuffer exchange{reinterpret_cast<std::byte*>(workspace.data())};
  detail::Pool<float, 8, 2, detail::Pooling::mean> pool{};
  pool.x.data = exchange.allocate<float>(8);
  pool.branch[1].pending.data = &state[3];
  pool.router.bias = &weights[7];
  const auto find = [&] {
    return detail::gpu::Relocations<8>::find(pool, std::as_bytes(std::span(weights)),
                                             std::as_bytes(std::span(state)), exchange);
  };
  using Target = detail::gpu::Relocation::Target;
  const auto relocations = find();
  REQUIRE(relocations.count == 3);
  CHECK(relocations.entries[0].target == Target::exchange);
  CHECK(relocations.entries[1].target == Target::state);
  CHECK(relocations.entries[2].target == Target::weights);
  pool.branch[0].pooled.data = &workspace[32];
  CHECK_FAILS(find(), "an activation outside the exchange buffer");
}

TEST_CASE_TEMPLATE("one token is skipped if it is masked", C, PaperWide, MinimalModel) {
  const LayerFixture<C> fixture;
  Stack<C, TestBackend, Recurrent, 16> stack{fixture.weights()};
  State<C, TestBackend> state;
  BufferOn<TestBackend, std::uint8_t> mask(1);
  const Matrix x = Random().normal_matrix(13, C::hidden);
  Matrix unmasked;
  Matrix y;
  for (std::size_t t = 0; t < x.size(); ++t) {
    const std::uint8_t is_unmasked = t % 3 != 0 ? 1 : 0;
    TestBackend::Memory::copy(mask.data(), &is_unmasked, 1);
    DeviceMatrix row(Matrix{x[t]});
    stack.forward(state, row.rows(), row.rows(), {.mask = mask.span()});
    if (is_unmasked == 0) continue;
    unmasked.push_back(x[t]);
    append(y, row.to_host());
  }
  CHECK_CLOSE(y, fixture.compute_expected(unmasked));
}

TEST_CASE("an input equal to the exchange buffer's sentinel gives NaN, and does not hang") {
  const LayerFixture<MinimalModel> fixture;
  Stack<MinimalModel, TestBackend, Recurrent, 16> stack{fixture.weights()};
  State<MinimalModel, TestBackend> state;
  DeviceMatrix row(1, MinimalModel::hidden);
  for (int step = 0; step < 6; ++step) {
    cudaMemset(row.rows().data, 0xFF, MinimalModel::hidden * sizeof(TestBackend::Scalar));
    stack.forward(state, row.rows(), row.rows());
    CHECK(std::isnan(row.to_host().front().front()));
  }
}

TEST_CASE("weights that are NaNs with all bits set cannot hang the decode megakernel") {
  const std::vector<std::byte> bytes(Weights<UntiedModel, TestBackend>::bytes, std::byte{0xFF});
  const auto weights = upload(bytes);
  SmallModel<UntiedModel> model{WeightsView<UntiedModel, TestBackend>{weights.data()}};
  State<UntiedModel, TestBackend> state;
  CHECK_FAILS(generate(model, state, std::vector{1}), "not finite");
}

TEST_CASE("two threads share weights") {
  const LayerFixture<Tiny> fixture;
  const Matrix x = Random().normal_matrix(3000, 64);
  const auto run = [&](cudaStream_t stream) {
    Layer<Tiny, TestBackend> layer{fixture.weights(), TestBackend{stream}};
    State<Tiny, TestBackend> state;
    Matrix y;
    for (int call = 0; call < 10; ++call) append(y, run_forward(layer, state, x));
    return y;
  };
  const CudaStream first;
  const CudaStream second;
  Matrix other_output;
  std::thread other([&] { other_output = run(second); });
  const Matrix main_output = run(first);
  other.join();
  CHECK(main_output == run(first));
  CHECK(other_output == main_output);
}

TEST_CASE("two threads generate at once, one of them on the default stream") {
  const LayerFixture<UntiedModel> fixture;
  const auto generate_texts = [&](cudaStream_t stream) {
    SmallModel<UntiedModel> model{fixture.weights(), TestBackend{stream}};
    std::vector<std::vector<Token>> texts;
    for (Token first = 0; first < 60; ++first) {
      State<UntiedModel, TestBackend> state;  // synchronizes the device
      texts.push_back(generate(model, state, std::vector{first}, {.max_tokens = 5}));
    }
    return texts;
  };
  const auto expected = generate_texts(nullptr);
  const CudaStream first_stream;
  const CudaStream second_stream;
  for (cudaStream_t stream : {cudaStream_t{second_stream}, cudaStream_t{}}) {
    auto other_texts = std::async(std::launch::async, generate_texts, stream);
    CHECK(generate_texts(first_stream) == expected);
    CHECK(other_texts.get() == expected);
  }
}

/// A green context with a few SMs of the current device.
CUgreenCtx create_green_context(unsigned sm_count) {
  using detail::gpu::check;
  CUdevResource all_sms{};
  CUdevResource partition{};
  unsigned partition_count = 1;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx context = nullptr;
  check(MSGLA_DRIVER_FUNCTION(cuDeviceGetDevResource)(0, &all_sms, CU_DEV_RESOURCE_TYPE_SM),
        "querying SMs");
  check(MSGLA_DRIVER_FUNCTION(cuDevSmResourceSplitByCount)(&partition, &partition_count, &all_sms,
                                                           nullptr, 0, sm_count),
        "splitting SMs");
  check(MSGLA_DRIVER_FUNCTION(cuDevResourceGenerateDesc)(&description, &partition, 1),
        "describing SMs");
  check(MSGLA_DRIVER_FUNCTION(cuGreenCtxCreate)(&context, description, 0,
                                                CU_GREEN_CTX_DEFAULT_STREAM),
        "creating a green context");
  return context;
}

TEST_CASE("a stream of a green context with 16 SMs decodes and generates") {
  const LayerFixture<PaperWide> fixture;
  const LayerFixture<UntiedModel> language_fixture;
  CUgreenCtx context = create_green_context(16);
  cudaStream_t stream = nullptr;
  REQUIRE(MSGLA_DRIVER_FUNCTION(cuGreenCtxStreamCreate)(&stream, context, CU_STREAM_NON_BLOCKING,
                                                        0) == CUDA_SUCCESS);
  CHECK(detail::gpu::get_sm_count(stream, 0) == 16);
  {
    Stack<PaperWide, TestBackend, Recurrent, 16> stack{fixture.weights(), TestBackend{stream}};
    State<PaperWide, TestBackend> state;
    const Matrix x = Random().normal_matrix(5, PaperWide::hidden);
    Matrix y;
    for (const oracle::Vector& token : x) append(y, run_forward(stack, state, {token}));
    CHECK_CLOSE(y, fixture.compute_expected(x));

    const auto generate_text = [&](cudaStream_t model_stream) {
      SmallModel<UntiedModel> model{language_fixture.weights(), TestBackend{model_stream}};
      State<UntiedModel, TestBackend> model_state;
      return generate(model, model_state, std::vector{1, 2, 3}, {.max_tokens = 8});
    };
    CHECK(generate_text(stream) == generate_text(nullptr));
  }
  cudaStreamDestroy(stream);
  MSGLA_DRIVER_FUNCTION(cuGreenCtxDestroy)(context);
}

TEST_CASE("70,000 states advance in one call") {
  constexpr int state_count = 70'000;
  const LayerFixture<Tiny> fixture;
  Layer<Tiny, TestBackend> layer{fixture.weights()};
  States<Tiny, TestBackend> states(state_count);
  const Matrix first = Random(1).normal_matrix(state_count, 64);
  const Matrix second = Random(2).normal_matrix(state_count, 64);
  run_forward(layer, states, first);
  const Matrix y = run_forward(layer, states, second);
  for (const int i : {0, 255, 256, 65'535, 65'536, state_count - 1}) {
    CHECK_CLOSE({y[i]}, {fixture.compute_expected({first[i], second[i]})[1]});
  }
}

TEST_CASE("host memory, misaligned rows and running out of memory are errors") {
  const LayerFixture<Tiny> fixture;
  Layer<Tiny, TestBackend> layer{fixture.weights()};
  State<Tiny, TestBackend> state;
  std::vector<Scalar> on_host(64);
  DeviceMatrix rows(1, 72);
  const Rows<Scalar> aligned = rows.rows().columns(0, 64);
  const Rows<Scalar> misaligned = rows.rows().columns(1, 64);
  CHECK_FAILS(layer.forward(state, on_host, aligned), "x is not in memory that the GPU can access");
  CHECK_FAILS(layer.forward(state, misaligned, misaligned), "must start on a multiple of 16 bytes");
  CHECK_FAILS((BufferOn<TestBackend>(std::size_t{1} << 44U)), "out of memory");
  const Matrix x = Random().normal_matrix(5, 64);
  CHECK_CLOSE(run_forward(layer, state, x), fixture.compute_expected(x));
}

}  // namespace
}  // namespace msgla::test
