// Property tests over random lengths, splits, masks and gates. A failure prints its seed.
#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <utility>
#include <vector>

#include "support/padding.hpp"

namespace msgla::test {

/// A head's output occasionally cancels, and its norm would amplify the rounding error to a
/// unit vector. A large epsilon keeps every random input well conditioned.
template <class... Options>
using LargeEps = Config<NormEps<0.1>, Options...>;

using PaperScales = LargeEps<Hidden<64>>;
using OddSizes =
    LargeEps<Hidden<60>, Scales<3, 1>, Heads<1, 2>, KeyDim<12>, ValueDim<22>, ShortConv<3>>;
using PaperHeads = LargeEps<Hidden<64>, Scales<7, 2>, Heads<1, 1>, KeyDim<128>, ValueDim<256>,
                            LastTokenPooling, MeanFusion, ClampMin<-0.5>>;
using TwoBlocks = ModelConfig<PaperScales, Blocks<2>, Mlp<96>>;

}  // namespace msgla::test

TYPE_TO_STRING_AS("PaperScales", msgla::test::PaperScales);
TYPE_TO_STRING_AS("OddSizes", msgla::test::OddSizes);
TYPE_TO_STRING_AS("PaperHeads", msgla::test::PaperHeads);
TYPE_TO_STRING_AS("TwoBlocks", msgla::test::TwoBlocks);

#define ALL_CONFIGS PaperScales, OddSizes, PaperHeads, TwoBlocks

namespace msgla::test {
namespace {

using oracle::append;

/// One sequence's tokens in one call.
struct SequenceSlice {
  int state_index;
  Matrix x;
  oracle::Mask mask;
};

struct Call {
  std::vector<SequenceSlice> slices;
  bool is_chunkwise;
};

/// Random calls on a state pool: decode steps, short slices, and slices longer than a micro-batch.
struct Scenario {
  Random random;
  GateBias gates{choose({-100.0, -5.0, 0.0, 5.0, 100.0}), choose({0.0, 3.0, 25.0})};
  Padding padding = choose({Padding::skip, Padding::grid});
  int state_count = choose({1, 2, 3, 5, 40});
  std::vector<Call> calls;

  Scenario(unsigned seed, int hidden) : random(seed) {
    for (int i = 0; i < 16; ++i) calls.push_back(make_random_call(hidden));
  }

  /// Calls visit(slice) in call order.
  template <class Visit>
  void for_each_slice(Visit visit) {
    for (Call& call : calls) std::ranges::for_each(call.slices, visit);
  }

  /// Each sequence's slices, concatenated.
  [[nodiscard]] std::vector<SequenceSlice> concatenate_slices() {
    std::vector<SequenceSlice> sequences(state_count);
    for_each_slice([&](const SequenceSlice& slice) {
      SequenceSlice& sequence = sequences[slice.state_index];
      append(sequence.x, slice.x);
      sequence.mask.insert(sequence.mask.end(), slice.mask.begin(), slice.mask.end());
    });
    return sequences;
  }

 private:
  template <class T>
  T choose(std::initializer_list<T> choices) {
    return choices.begin()[random.uniform_int(static_cast<int>(choices.size()))];
  }

  Call make_random_call(int hidden) {
    Call call{.slices = {}, .is_chunkwise = choose({false, true})};
    const int max_length = choose({1, 1, 6, 100 / state_count, 500 / state_count});
    const bool has_padding = choose({false, true});
    const int required_index = random.uniform_int(state_count);
    for (int state_index = 0; state_index < state_count; ++state_index) {
      if (random.uniform_int(4) == 0 && state_index != required_index) continue;
      const int length = max_length == 1 ? 1 : random.uniform_int(max_length + 1);
      const int percent_padding = has_padding ? choose({0, 10, 50, 90, 100}) : 0;
      SequenceSlice slice{state_index, random.normal_matrix(length, hidden), oracle::Mask(length)};
      for (auto&& is_unmasked : slice.mask)
        is_unmasked = random.uniform_int(100) >= percent_padding;
      const int position = random.uniform_int(static_cast<int>(call.slices.size()) + 1);
      call.slices.insert(call.slices.begin() + position, std::move(slice));
    }
    return call;
  }
};

template <Algorithm A, class C>
auto make_runner(const LayerFixture<C>& fixture) {
  if constexpr (AnyModelConfig<C>) {
    return Stack<C, TestBackend, A, 160>{fixture.weights()};
  } else {
    return Layer<C, TestBackend, A, 160>{fixture.weights()};
  }
}

/// Each sequence's output. Only a call that has padding is given a mask.
template <class C>
std::vector<Matrix> run_scenario(const LayerFixture<C>& fixture, const Scenario& scenario) {
  auto chunkwise = make_runner<Chunkwise<>>(fixture);
  auto recurrent = make_runner<Recurrent>(fixture);
  States<C, TestBackend> states(scenario.state_count);
  std::vector<Matrix> outputs(scenario.state_count);
  for (const Call& call : scenario.calls) {
    if (call.slices.empty()) continue;
    Matrix x;
    oracle::Mask mask;
    std::vector<int> offsets{0};
    std::vector<int> state_indices;
    for (const SequenceSlice& slice : call.slices) {
      append(x, slice.x);
      mask.insert(mask.end(), slice.mask.begin(), slice.mask.end());
      offsets.push_back(static_cast<int>(x.size()));
      state_indices.push_back(slice.state_index);
    }
    if (std::ranges::find(mask, false) == mask.end()) mask.clear();
    const auto device_mask = upload_mask(mask);
    const Batch batch{offsets, state_indices, device_mask.span(), scenario.padding};
    DeviceMatrix in(x, C::hidden);
    DeviceMatrix out(std::ssize(x), C::hidden);
    if (call.is_chunkwise) {
      chunkwise.forward(states, in.rows(), out.rows(), batch);
    } else {
      recurrent.forward(states, in.rows(), out.rows(), batch);
    }
    const Matrix y = out.to_host();
    for (std::size_t i = 0; i < state_indices.size(); ++i) {
      append(outputs[state_indices[i]], oracle::slice(y, offsets[i], offsets[i + 1]));
    }
  }
  return outputs;
}

/// One matrix of every `stride`-th sequence's rows.
Matrix concatenate(const std::vector<Matrix>& outputs, std::size_t stride = 1) {
  Matrix result;
  for (std::size_t i = 0; i < outputs.size(); i += stride) append(result, outputs[i]);
  return result;
}

/// Calls check(fixture, scenario) for each seed.
template <class C, class Check>
void for_each_scenario(unsigned first_seed, unsigned seed_count, Check check) {
  for (unsigned seed = first_seed; seed < first_seed + seed_count; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, C::hidden);
    check(LayerFixture<C>(scenario.gates), scenario);
  }
}

TEST_CASE_TEMPLATE("recurrent, chunkwise and mixed calls give the oracle's result", C,
                   ALL_CONFIGS) {
  for_each_scenario<C>(100, 16, [](const LayerFixture<C>& fixture, Scenario& scenario) {
    Matrix expected;
    for (const SequenceSlice& sequence : scenario.concatenate_slices()) {
      append(expected,
             compute_padded_expected(fixture, sequence.x, sequence.mask, scenario.padding));
    }
    CHECK_CLOSE(concatenate(run_scenario(fixture, scenario)), expected);
    for (const bool is_chunkwise : {false, true}) {
      CAPTURE(is_chunkwise);
      for (Call& call : scenario.calls) call.is_chunkwise = is_chunkwise;
      CHECK_CLOSE(concatenate(run_scenario(fixture, scenario)), expected);
    }
  });
}

TEST_CASE_TEMPLATE("outputs are bitwise independent of later tokens", C, ALL_CONFIGS) {
  for_each_scenario<C>(200, 8, [](const LayerFixture<C>& fixture, Scenario& scenario) {
    std::vector<Matrix> before = run_scenario(fixture, scenario);
    std::vector<int> prefix_lengths(scenario.state_count);
    for (int i = 0; i < scenario.state_count; ++i) {
      prefix_lengths[i] = scenario.random.uniform_int(static_cast<int>(before[i].size()) + 1);
    }
    // Tensor cores multiply a chunk's later values by 0, which propagates NaN.
    const bool uses_nan = is_cpu && scenario.random.uniform_int(2) == 0;
    std::vector<int> positions(scenario.state_count);
    scenario.for_each_slice([&](SequenceSlice& slice) {
      for (oracle::Vector& row : slice.x) {
        if (positions[slice.state_index]++ < prefix_lengths[slice.state_index]) continue;
        for (double& value : row) value = uses_nan ? quiet_nan : scenario.random.normal(3);
      }
    });
    std::vector<Matrix> after = run_scenario(fixture, scenario);
    CHECK(after != before);
    for (int i = 0; i < scenario.state_count; ++i) {
      before[i].resize(prefix_lengths[i]);
      after[i].resize(prefix_lengths[i]);
    }
    CHECK(after == before);
  });
}

TEST_CASE_TEMPLATE("outputs are bitwise independent of padding and of other sequences", C,
                   ALL_CONFIGS) {
  for_each_scenario<C>(300, 8, [](const LayerFixture<C>& fixture, Scenario& scenario) {
    const Matrix even_outputs = concatenate(run_scenario(fixture, scenario), 2);
    const auto is_odd = [](const SequenceSlice& slice) { return slice.state_index % 2 == 1; };
    scenario.for_each_slice([&](SequenceSlice& slice) {
      slice.x =
          fill_padding_with_nan(slice.x, is_odd(slice) ? oracle::Mask(slice.x.size()) : slice.mask);
    });
    CHECK(concatenate(run_scenario(fixture, scenario), 2) == even_outputs);

    // A GPU chooses its kernels by the size of a call, and each rounds differently.
    for (Call& call : scenario.calls) std::erase_if(call.slices, is_odd);
    const Matrix without_odd = concatenate(run_scenario(fixture, scenario), 2);
    CHECK(relative_error(without_odd, even_outputs) <= (is_cpu ? 0 : tolerance));
  });
}

}  // namespace
}  // namespace msgla::test
