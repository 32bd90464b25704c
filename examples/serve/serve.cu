// Serves several sequences from one state pool on the GPU. They are added, removed, forked and
// rolled back independently, and one call advances any subset, by an entire prompt or by one token.
#include <Config.hpp>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <msgla/cuda.cuh>
#include <msgla/io.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace {

using msgla::BufferOn;
using msgla::Cuda;
using msgla::Token;

struct Sequence {
  int state_index;  // in the pool
  std::vector<Token> tokens;
  std::size_t processed_count = 0;  // tokens that the state includes
};

struct Snapshot {
  Sequence sequence;
  msgla::State<Config, Cuda> state;
};

class Server {
 public:
  static constexpr int max_sequence_count = 8;
  static constexpr int max_token_count = 4096;  // in one call

  explicit Server(const msgla::Weights<Config, Cuda>& weights) : model_(weights) {
    for (int i = 0; i < max_sequence_count; ++i) free_indices_.push_back(i);
  }

  Sequence add(std::vector<Token> prompt) {
    Sequence sequence{allocate_state(), std::move(prompt)};
    pool_.reset(sequence.state_index, model_.backend());
    return sequence;
  }

  Sequence fork(const Sequence& sequence) {
    Sequence copy{allocate_state(), sequence.tokens, sequence.processed_count};
    pool_.fork(sequence.state_index, copy.state_index, model_.backend());
    return copy;
  }

  void remove(const Sequence& sequence) { free_indices_.push_back(sequence.state_index); }

  Snapshot save(const Sequence& sequence) {
    Snapshot snapshot{sequence, {}};
    pool_.snapshot(sequence.state_index, snapshot.state, model_.backend());
    return snapshot;
  }

  Sequence roll_back(const Snapshot& snapshot) {
    pool_.restore(snapshot.sequence.state_index, snapshot.state, model_.backend());
    return snapshot.sequence;
  }

  /// Processes each sequence's new tokens, packed without padding, and appends one token to each.
  void advance(const std::vector<Sequence*>& sequences) {
    std::vector<Token> packed;
    std::vector<int> offsets{0};
    std::vector<int> state_indices;
    for (Sequence* sequence : sequences) {
      packed.insert(packed.end(), sequence->tokens.begin() + sequence->processed_count,
                    sequence->tokens.end());
      offsets.push_back(static_cast<int>(packed.size()));
      state_indices.push_back(sequence->state_index);
    }
    if (packed.size() > max_token_count) {
      throw msgla::Error("a call takes at most " + std::to_string(max_token_count) +
                         " tokens, got " + std::to_string(packed.size()));
    }

    Cuda& gpu = model_.backend();
    const msgla::Rows<float> logits{logits_.data(), std::ssize(sequences), Config::vocab};
    std::vector<Token> next_tokens(sequences.size());
    gpu.copy(tokens_.data(), packed.data(), std::span(packed).size_bytes());
    model_.prefill(pool_, tokens_.span().first(packed.size()), logits,
                   {.offsets = offsets, .streams = state_indices});
    sampler_(gpu, logits, tokens_.span().first(next_tokens.size()));
    gpu.copy(next_tokens.data(), tokens_.data(), std::span(next_tokens).size_bytes());
    gpu.wait();
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      if (next_tokens[i] < 0) {  // the Sampler's result for NaN or infinity
        throw msgla::Error("the logits of state " + std::to_string(state_indices[i]) +
                           " are not finite");
      }
      sequences[i]->processed_count = sequences[i]->tokens.size();
      sequences[i]->tokens.push_back(next_tokens[i]);
    }
  }

 private:
  int allocate_state() {
    if (free_indices_.empty()) throw msgla::Error("the state pool is exhausted");
    const int state_index = free_indices_.back();
    free_indices_.pop_back();
    return state_index;
  }

  msgla::LanguageModel<Config, Cuda> model_;
  msgla::States<Config, Cuda> pool_{max_sequence_count};
  msgla::Sampler<Config::vocab, Cuda> sampler_{{.temperature = 0.7F}, max_sequence_count};
  BufferOn<Cuda, Token> tokens_{max_token_count};
  BufferOn<Cuda, float> logits_{std::size_t{max_sequence_count} * Config::vocab};
  std::vector<int> free_indices_;
};

void serve(const char* model_directory) {
  const auto weights = msgla::load<msgla::Weights<Config, Cuda>>(model_directory);
  const auto tokenizer = msgla::load<msgla::Tokenizer>(model_directory);
  Server server(weights);
  const auto run = [&](int step_count, const std::vector<Sequence*>& sequences) {
    for (int i = 0; i < step_count; ++i) server.advance(sequences);
  };
  const auto print = [&](std::string_view name, const Sequence& sequence) {
    std::cout << "[" << name << "] " << tokenizer.decode(sequence.tokens) << '\n';
  };

  Sequence night = server.add(tokenizer.encode_prompt("It was a dark night, and "));
  Sequence letter = server.add(tokenizer.encode_prompt("My dear sir, "));
  run(21, {&night, &letter});

  Sequence late = server.add(tokenizer.encode_prompt("The captain said "));
  Sequence forked = server.fork(night);
  const Snapshot snapshot = server.save(letter);
  run(40, {&night, &letter, &late, &forked});
  print("first", night);
  print("its fork", forked);
  print("second", letter);

  server.remove(night);
  server.remove(forked);
  letter = server.roll_back(snapshot);
  run(40, {&late, &letter});
  print("second, rolled back", letter);
  print("joined late", late);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    throw msgla::Error("expected one argument: a model directory with the demo's config");
  }
  serve(argv[1]);
} catch (const std::exception& error) {
  std::cerr << "serve: " << error.what() << '\n';
  return EXIT_FAILURE;
}
