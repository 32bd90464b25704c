// Instantiates the library on the CPU, for checks with strict warnings. It is never run.
// It includes no standard header, which the macros of Arduino.h would break.
#include <msgla/in_place.hpp>
#include <msgla/io.hpp>
#include <msgla/threads.hpp>
#include <msgla/train.hpp>

using namespace msgla;

// Between them, they have every option, and widths that fill no register.
using Plain = Config<Hidden<64>, Scales<1, 2>>;
using Featured = Config<Hidden<30>, Scales<3>, Heads<1>, ShortConv<3>, FeatureMap<Activation::relu>,
                        LastTokenPooling, MeanFusion, ClampMin<-1.0>, NoOutputGate, NoNormWeight>;
using Model = ModelConfig<Plain, Blocks<2>, Mlp<96>, Vocab<256>, TiedEmbeddings>;
using Classifier = ModelConfig<Featured, Blocks<1>, Mlp<20>, Inputs<5>, Outputs<3>>;

template class msgla::Schedule<Plain>;
template class msgla::TrainableSchedule<Plain>;
template class msgla::Gla<16, 16>;
template class msgla::TrainableGla<16, 16>;
template class msgla::Linear<>;

template <CpuBackend B>
void use_weight_format(Rows<float> rows, std::span<float, 64> row) {
  ThreadPool pool{2};
  const auto weights = load<Weights<Plain, B>>("in");
  save_packed(weights, "in", "out");
  const MappedWeights<Plain, B> mapped{"out"};
  Layer<Plain, B> layer{mapped, B{pool}};
  State<Plain> state;
  layer.forward(state, rows, rows);
  layer.step(state, row, row);
}

template void use_weight_format<Cpu>(Rows<float>, std::span<float, 64>);
template void use_weight_format<CpuBf16>(Rows<float>, std::span<float, 64>);
template void use_weight_format<CpuBf16Dot>(Rows<float>, std::span<float, 64>);
template void use_weight_format<CpuInt8>(Rows<float>, std::span<float, 64>);
template void use_weight_format<CpuInt4>(Rows<float>, std::span<float, 64>);

void use_language_model(Rows<float> logits, std::span<std::byte> saved) {
  const auto weights = without_branch(load<Weights<Model>>("in"), 0);
  const auto tokenizer = load<Tokenizer>("in");
  const std::vector<Token> prompt = tokenizer.encode_prompt("text");
  LanguageModel<Model> model{weights};
  State<Model> state;
  States<Model> states(2);
  static_cast<void>(generate(model, state, prompt, {.max_tokens = 1}));
  static_cast<void>(generate_batch(model, states, std::vector{Request{prompt}}));
  static_cast<void>(score(
      model, state, prompt, [](std::span<const float> /*losses*/) {},
      [&](const auto& probe) { probe.routes(logits), probe.log_gates(0, logits); }));
  static_cast<void>(score_continuations(model, std::span<const Continuation>()));
  model.forward(states, prompt, logits);
  model.decode(states, prompt, logits);
  states.fork(0, 1);
  state.save(saved, weights);
  states.load(0, saved, weights);
}

void use_training(Rows<float> rows, std::span<const Token> tokens) {
  const TrainingCheckpoint checkpoint("in", {});
  auto parameters = checkpoint.load_parameters<Parameters<Model>>();
  Trainer trainer(parameters, {}, {}, Cpu{}, checkpoint.load_optimizer_state<AdamState<Model>>());
  static_cast<void>(trainer.step(tokens));
  CheckpointWriter<Model>("in", "out").save(parameters.values(), trainer.state());
  save(parameters.values(), "in", "out");

  Parameters<Classifier> stack_parameters{InitialValues{}};
  TrainableStack stack(stack_parameters, {});
  State<Classifier> state;
  stack.forward(state, rows, rows);
  stack.backward(rows, rows);
  std::array<float, 5> frame{};
  std::array<float, 3> outputs{};
  Stack<Classifier>{stack_parameters.weights()}.step(state, frame, outputs);

  Parameters<Plain> layer_parameters{InitialValues{}};
  TrainableLayer layer(layer_parameters, {});
  layer.forward(rows, rows);
  layer.backward(rows, rows, rows);
}

void use_views(std::span<std::byte> memory, Rows<float> rows) {
  Training<Cpu> backend;
  MutableWeightsView<Plain> weights(memory, backend);
  weights.pack(std::span<const std::span<const float>>());
  CpuInPlace in_place_backend;
  const InPlaceWeightsView<Plain> in_place(std::span<const std::span<const float>>(), memory);
  LayerView<Plain, CpuInPlace>(in_place, 1, memory, in_place_backend)
      .forward(StatesView<Plain>(memory, backend), rows, rows);
  TrainableLayerView<Plain> layer(weights, {}, memory, memory, backend);
  layer.forward(StatesView<Plain>(memory, backend), rows, rows);
  layer.backward(rows, rows, rows, std::span<const std::span<float>>());
}

void use_text_files() {
  TokenFile("in", 256).for_each_block([](std::span<const Token> /*tokens*/) {});
  for_each_json_line("in", [](const JsonField& /*line*/, auto /*line_number*/) {});
}
