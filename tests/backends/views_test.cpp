// The views over a caller's weights, states, workspace and activations.
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "support/gradients.hpp"
#include "support/models.hpp"

#ifndef __CUDACC__
#include "msgla/in_place.hpp"
#endif

namespace msgla::test {
namespace {

using ByteBuffer = BufferOn<TestBackend, std::byte>;

/// Filled with NaN, so that a read of uninitialized memory fails the test.
ByteBuffer make_poisoned_buffer(std::size_t size) {
  return upload(std::vector(size, std::byte{0xFF}));
}

/// One separate allocation per tensor of `C`, as a framework holds them.
template <AnyConfig C, class T>
struct CallerTensors {
  std::vector<DeviceMatrix<T>> matrices;

  explicit CallerTensors(const TensorMap& values) {
    for (const TensorInfo& tensor : Weights<C, TestBackend>::tensors()) {
      matrices.emplace_back(Matrix{values.at(tensor.name)});
    }
  }

  template <class Element = const T>
  std::vector<std::span<Element>> get_spans() {
    std::vector<std::span<Element>> spans;
    spans.reserve(matrices.size());
    for (DeviceMatrix<T>& matrix : matrices) spans.emplace_back(matrix.span());
    return spans;
  }
};

template <AnyConfig C, class T>
void check_packed_bytes() {
  TensorMap values = LayerFixture<C>().tensors();
  for (auto& entry : values) entry.second = oracle::map({entry.second}, round_to_scalar)[0];
  const Weights<C, TestBackend> expected([&](const TensorInfo& tensor, std::span<float> out) {
    for (std::size_t i = 0; i < out.size(); ++i) {
      out[i] = static_cast<float>(values.at(tensor.name)[i]);
    }
  });
  const auto download_weights = [](WeightsView<C, TestBackend> view) {
    return download(ByteBuffer(std::span(view.data, Weights<C, TestBackend>::bytes)));
  };
  TestBackend backend;
  ByteBuffer memory = make_poisoned_buffer(MutableWeightsView<C, TestBackend>::bytes);
  MutableWeightsView<C, TestBackend> weights(memory.span(), backend);
  CallerTensors<C, T> tensors(values);
  weights.template pack<T>(tensors.get_spans());
  CHECK((download_weights(weights) == download_weights(expected)));
}

TEST_CASE("packing on the backend gives the bytes of Weights") {
  check_packed_bytes<WithShortConv, float>();
  check_packed_bytes<WithShortConv, Scalar>();
  check_packed_bytes<TiedModel, float>();  // padding rows, and more tensors than one launch takes
}

TEST_CASE("a LayerView continues a caller's states with weights that were just packed") {
  using View = LayerView<Tiny, TestBackend>;
  const LayerFixture<Tiny> fixture;
  TestBackend backend;
  ByteBuffer memory = make_poisoned_buffer(MutableWeightsView<Tiny, TestBackend>::bytes);
  ByteBuffer workspace = make_poisoned_buffer(View::get_workspace_bytes(16));
  ByteBuffer state(State<Tiny, TestBackend>::bytes);
  CallerTensors<Tiny, float> tensors(fixture.tensors());
  DeviceMatrix x(Random().normal_matrix(50, 64));
  DeviceMatrix y(50, 64);

  MutableWeightsView<Tiny, TestBackend> weights(memory.span(), backend);
  weights.pack(tensors.get_spans());
  View layer(weights, 16, workspace.span(), backend);
  layer.forward({state.span(), backend}, x.rows().slice(0, 3), y.rows().slice(0, 3));
  ByteBuffer moved_state = state;
  layer.forward({moved_state.span(), backend}, x.rows().slice(3, 47), y.rows().slice(3, 47));
  CHECK_CLOSE(y.to_host(), fixture.compute_expected(x.to_host()));
}

#ifndef __CUDACC__
TEST_CASE_TEMPLATE("a LayerView reads a caller's tensors in place", C, OddSized, WithShortConv) {
  using View = LayerView<C, CpuInPlace>;
  const LayerFixture<C> fixture;
  CpuInPlace backend;
  ByteBuffer memory = make_poisoned_buffer(InPlaceWeightsView<C>::bytes);
  ByteBuffer workspace = make_poisoned_buffer(View::get_workspace_bytes(4));
  State<C> state;
  CallerTensors<C, float> tensors(fixture.tensors());
  DeviceMatrix x(Random().normal_matrix(11, C::hidden));
  DeviceMatrix y(11, C::hidden);

  const auto spans = tensors.get_spans();
  const InPlaceWeightsView<C> weights(std::span{spans}, memory.span());
  View layer(weights, 4, workspace.span(), backend);
  layer.forward(state, x.rows().slice(0, 1), y.rows().slice(0, 1));
  layer.forward(state, x.rows().slice(1, 10), y.rows().slice(1, 10));
  CHECK_CLOSE(y.to_host(), fixture.compute_expected(x.to_host()));
}
#endif

TEST_CASE("a TrainableLayerView gives a TrainableLayer's gradients from moved activations") {
  using View = TrainableLayerView<Tiny, TestBackend>;
  const LayerFixture<Tiny> fixture;
  const Capacity capacity{2, 50};
  const std::vector offsets{0, 9, 50};
  DeviceMatrix x(Random(1).normal_matrix(50, 64));
  DeviceMatrix dy(Random(2).normal_matrix(50, 64));

  auto parameters = make_parameters<Tiny>(fixture.tensors());
  TrainableLayer<Tiny, TestBackend> owner(parameters, capacity);
  DeviceMatrix expected_y(50, 64);
  DeviceMatrix expected_dx(50, 64);
  States<Tiny, TestBackend> owner_states(2);
  owner.forward(owner_states, dy.rows(), expected_y.rows(), {offsets});
  States<Tiny, TestBackend> initial_states = owner_states;
  States<Tiny, TestBackend> states = owner_states;
  bool has_states = false;
  SUBCASE("from zero states") { owner.forward(x.rows(), expected_y.rows(), {offsets}); }
  SUBCASE("from the states of streams") {
    has_states = true;
    owner.forward(owner_states, x.rows(), expected_y.rows(), {offsets});
  }
  owner.backward(x.rows(), dy.rows(), expected_dx.rows());
  const TensorMap expected_gradients = download_tensors(parameters.gradients());

  Training<TestBackend> backend;
  ByteBuffer memory = make_poisoned_buffer(MutableWeightsView<Tiny, TestBackend>::bytes);
  ByteBuffer activations = make_poisoned_buffer(View::get_activation_bytes(capacity));
  ByteBuffer workspace = make_poisoned_buffer(View::get_workspace_bytes(capacity));
  CallerTensors<Tiny, float> tensors(fixture.tensors());
  DeviceMatrix y(50, 64);
  DeviceMatrix dx(50, 64);
  MutableWeightsView<Tiny, TestBackend> weights(memory.span(), backend);
  weights.pack(tensors.get_spans());
  View view(weights, capacity, activations.span(), workspace.span(), backend);
  std::optional<StatesView<Tiny, TestBackend>> initial_view;
  if (has_states) {
    initial_view = initial_states;
    view.forward(states, x.rows(), y.rows(), {offsets});
  } else {
    view.forward(x.rows(), y.rows(), {offsets});
  }
  ByteBuffer moved_activations = activations;
  activations = make_poisoned_buffer(activations.size());
  workspace = make_poisoned_buffer(workspace.size());
  View(weights, capacity, moved_activations.span(), workspace.span(), backend)
      .backward(x.rows(), dy.rows(), dx.rows(), tensors.get_spans<float>(), {offsets},
                initial_view);

  CHECK(y.to_host() == expected_y.to_host());
  CHECK(dx.to_host() == expected_dx.to_host());
  auto gradient = tensors.matrices.begin();
  for (const TensorInfo& tensor : Weights<Tiny, TestBackend>::tensors()) {
    CAPTURE(tensor.name);
    CHECK(gradient++->to_host()[0] == expected_gradients.at(tensor.name));
  }
}

TEST_CASE("a TrainableGlaView scales a TrainableGla's outputs and gradients") {
  using View = TrainableGlaView<8, 8, TestBackend>;
  const std::vector offsets{0, 7, 20};
  DeviceMatrix qkv(Random(1).normal_matrix(20, 8));
  DeviceMatrix log_gate(Matrix(20, oracle::Vector(8, -0.25)));
  const GlaInputs<Scalar> in{qkv.rows(), qkv.rows(), qkv.rows(), log_gate.rows()};
  const auto compute_results = [&](auto& gla, const auto&... backward_batch) {
    std::vector results(5, DeviceMatrix(20, 8));
    BufferOn<TestBackend, float> states(128);
    BufferOn<TestBackend, float> d_states(128);
    gla.forward(in, states.span(), results[0].rows(), Batch{offsets});
    gla.backward(in, qkv.rows(), d_states.span(),
                 {results[1].rows(), results[2].rows(), results[3].rows(), results[4].rows()},
                 backward_batch...);
    Matrix rows;
    for (const auto& result : results) oracle::append(rows, result.to_host());
    return rows;
  };
  TrainableGla<8, 8, TestBackend> owner(1, {2, 20});
  const Matrix expected = oracle::map(compute_results(owner), [](double x) { return 2 * x; });

  const GlaSizes sizes{.head_count = 1, .max_batch_tokens = 20, .max_sequence_count = 2};
  Training<TestBackend> backend;
  ByteBuffer activations = make_poisoned_buffer(View::get_activation_bytes(sizes));
  ByteBuffer workspace = make_poisoned_buffer(View::get_workspace_bytes(sizes));
  View view(sizes, activations.span(), workspace.span(), backend);
  view.scale *= 2;
  CHECK_CLOSE(compute_results(view, Batch{offsets}), expected);
  view.scale = 0;
  CHECK_FAILS(compute_results(view, Batch{offsets}), "scale must not be 0");
}

TEST_CASE("the views reject memory of the wrong size or alignment") {
  using PackedWeights = MutableWeightsView<Tiny, TestBackend>;
  using States = StatesView<Tiny, TestBackend>;
  using Inference = LayerView<Tiny, TestBackend>;
  using Trainable = TrainableLayerView<Tiny, TestBackend>;
  Training<TestBackend> backend;
  ByteBuffer buffer(PackedWeights::bytes + Trainable::get_activation_bytes({1, 1}));
  const std::span<std::byte> memory = buffer.span();
  const std::span<std::byte> small = memory.first(64);

  CHECK_FAILS(PackedWeights(small, backend), "bytes, got 64");
  CHECK_FAILS(PackedWeights(memory.subspan(16), backend), "address with remainder 16");
  CHECK_FAILS(States(small, backend), "must be a positive multiple of");
  CHECK_FAILS(States(memory.subspan(4, States::state_bytes), backend), "aligned to 16 bytes");
  PackedWeights weights(memory, backend);
  CHECK_FAILS(Inference(weights, 1, small, backend), "workspace must have at least");
  CHECK_FAILS(Inference(weights, 0, memory, backend), "max_batch_tokens must be at least 1, got 0");
  CHECK_FAILS(Trainable(weights, {1, 1}, small, memory, backend), "activations must have at least");
  CHECK_FAILS(Trainable(weights, {1, 1}, memory, small, backend), "workspace must have at least");

  CallerTensors<Tiny, float> tensors(LayerFixture<Tiny>().tensors());
  auto spans = tensors.get_spans();
  CHECK_FAILS(weights.pack(std::span(spans).first(2)), "must have 29 spans, one per tensor, got 2");
  spans[1] = spans[1].first(2);
  CHECK_FAILS(weights.pack(spans), "fuse.bias must have 3 elements, got 2");
  if constexpr (!is_cpu) {
    alignas(64) static std::byte host_memory[States::state_bytes];
    CHECK_FAILS(States(host_memory, backend), "not in memory that the GPU can access");
  }
}

}  // namespace
}  // namespace msgla::test
