// The layer's kernels, for the LayerConfig of config.hpp. Compiled as C++ or as CUDA.
#include <concepts>
#include <cstdint>
#include <optional>
#include <vector>

#ifndef __CUDACC__
#include <msgla/in_place.hpp>
#endif

#include "call.hpp"
#include "config.hpp"

namespace msgla::pytorch {
namespace {

using PackedWeights = MutableWeightsView<LayerConfig, B>;
using InferenceView = LayerView<LayerConfig, B>;
using TrainingView = TrainableLayerView<LayerConfig, B>;

#ifdef __CUDACC__
constexpr int max_in_place_token_count = 0;  // a GPU packs the weights in one short kernel
#else
constexpr int max_in_place_token_count = 32;
using InPlaceWeights = InPlaceWeightsView<LayerConfig>;
using InPlaceView = LayerView<LayerConfig, CpuInPlace>;
#endif

/// Whether the call is too short to amortize packing the weights.
bool reads_weights_in_place(const Call& call) {
  return call.activations.empty() && call.token_count <= max_in_place_token_count;
}

/// Calls `visit` with a value of the tensors' element type.
template <class Visit>
void dispatch_dtype([[maybe_unused]] bool are_bf16, Visit visit) {
  if constexpr (!std::same_as<T, float>) {
    if (are_bf16) return visit(T{});
  }
  visit(float{});
}

template <class Void>
auto get_token_rows(const Call& call, Void* data) {
  return get_rows(call, data, LayerConfig::hidden);
}

int get_max_batch_tokens(const Call& call) {
  return std::min(get_capacity(call).tokens, InferenceView::default_max_batch_tokens);
}

StatesView<LayerConfig, B> get_states(const Call& call, std::byte* states, const B& backend) {
  return {Bytes(states, call.sequence_count * State<LayerConfig, B>::bytes), backend};
}

/// The saved activations start with the forward pass's weights.
TrainingView make_training_view(const Call& call, const PackedWeights& weights,
                                Training<B>& backend) {
  return {weights, get_capacity(call), call.activations.subspan(PackedWeights::bytes),
          get_view_workspace(call), backend};
}

class CompiledLayer final : public LayerKernels {
 public:
  CompiledLayer() {
    hidden_size = LayerConfig::hidden;
    state_bytes = State<LayerConfig, B>::bytes;
    const std::vector<TensorInfo> tensors = Weights<LayerConfig, B>::tensors();
    weights.resize(tensors.size());
    for (const TensorInfo& tensor : tensors) {
      std::size_t index = 0;
      for (const TensorInfo& other : tensors) index += other.name < tensor.name ? 1 : 0;
      weights[index] = {tensor.name, {tensor.shape.begin(), tensor.shape.end()}};
      locations_.push_back({index, tensor.size()});
    }
  }

  [[nodiscard]] std::size_t get_activation_bytes(const Call& call) const override {
    return PackedWeights::bytes + TrainingView::get_activation_bytes(get_capacity(call));
  }

  [[nodiscard]] std::size_t get_workspace_bytes(const Call& call) const override {
#ifndef __CUDACC__
    if (reads_weights_in_place(call)) {
      return InPlaceWeights::bytes + InPlaceView::get_workspace_bytes(get_max_batch_tokens(call));
    }
#endif
    return backend_workspace_bytes +
           (call.activations.empty() ? PackedWeights::bytes + InferenceView::get_workspace_bytes(
                                                                  get_max_batch_tokens(call))
                                     : TrainingView::get_workspace_bytes(get_capacity(call)));
  }

  [[nodiscard]] bool accepts_bf16_weights(const Call& call) const override {
    return sizeof(T) == 2 || reads_weights_in_place(call);
  }

  void advance(const Call& call, const void* x, WeightPointers<const void> tensors,
               std::byte* states, void* y) const override {
    BackendScope scope(call);
    const Bytes workspace = get_view_workspace(call);
    const auto run_layer = [&]<class Backend, class View>(Backend& backend, const View& view) {
      LayerView<LayerConfig, Backend> layer(view, get_max_batch_tokens(call),
                                            workspace.subspan(View::bytes), backend);
      layer.forward(get_states(call, states, backend), get_token_rows(call, x),
                    get_token_rows(call, y), get_batch(call));
    };
    B& backend = scope.get_backend();
#ifndef __CUDACC__
    if (reads_weights_in_place(call)) {
      const auto make_view = [&]<class Element>(Element /*tag*/) {
        const auto spans = get_spans<const Element>(tensors);
        return InPlaceWeights(std::span(spans), workspace);
      };
      CpuInPlace in_place_backend(backend);
      run_layer(in_place_backend,
                tensors.are_bf16 ? make_view(std::uint16_t{}) : make_view(float{}));
      return;
    }
#endif
    run_layer(backend, pack_weights(tensors, workspace, backend));
  }

  void forward(const Call& call, const void* x, WeightPointers<const void> tensors,
               std::byte* states, void* y) const override {
    BackendScope scope(call);
    Training<B>& backend = scope.get_backend();
    TrainingView layer =
        make_training_view(call, pack_weights(tensors, call.activations, backend), backend);
    if (states != nullptr) {
      layer.forward(get_states(call, states, backend), get_token_rows(call, x),
                    get_token_rows(call, y), get_batch(call));
    } else {
      layer.forward(get_token_rows(call, x), get_token_rows(call, y), get_batch(call));
    }
  }

  void backward(const Call& call, const void* x, std::byte* initial_states, const void* dy,
                void* dx, WeightPointers<void> gradients) const override {
    BackendScope scope(call);
    Training<B>& backend = scope.get_backend();
    TrainingView layer =
        make_training_view(call, PackedWeights(call.activations, backend), backend);
    const auto states = initial_states != nullptr
                            ? std::optional(get_states(call, initial_states, backend))
                            : std::nullopt;
    dispatch_dtype(gradients.are_bf16, [&]<class Element>(Element /*tag*/) {
      layer.backward<Element>(get_token_rows(call, x), get_token_rows(call, dy),
                              get_token_rows(call, dx), get_spans<Element>(gradients),
                              get_batch(call), states);
    });
  }

 private:
  struct Location {
    std::size_t index;  // in `weights`
    std::size_t size;
  };

  /// In the order of Weights::tensors().
  template <class Element, class Void>
  [[nodiscard]] std::vector<std::span<Element>> get_spans(WeightPointers<Void> tensors) const {
    std::vector<std::span<Element>> spans(locations_.size());
    for (std::size_t i = 0; i < spans.size(); ++i) {
      spans[i] = {static_cast<Element*>(tensors.data[locations_[i].index]), locations_[i].size};
    }
    return spans;
  }

  /// Converts the weights into the first bytes of `memory`.
  PackedWeights pack_weights(WeightPointers<const void> tensors, Bytes memory, B& backend) const {
    PackedWeights packed(memory, backend);
    dispatch_dtype(tensors.are_bf16, [&]<class Element>(Element /*tag*/) {
      packed.pack<Element>(this->get_spans<const Element>(tensors));
    });
    return packed;
  }

  std::vector<Location> locations_;
};

}  // namespace

EXPORT const LayerKernels* get_kernels() {
  static const CompiledLayer kernels;
  return &kernels;
}

}  // namespace msgla::pytorch
