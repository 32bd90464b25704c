// A libFuzzer program for the reader that MSGLA_READER names; `run`, in this directory, builds and
// starts it. An input is a file's bytes. A reader may reject them with msgla::Error, and must not
// fail in any other way.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <map>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cpu_continuation.hpp"
#include "io/files.hpp"
#include "msgla/byte_level_bpe.hpp"
#include "msgla/io.hpp"
#include "msgla/msgla.hpp"
#include "msgla/train.hpp"
#include "support/golden_files.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace msgla::test {
namespace {

namespace io = detail::io;
using Random = std::minstd_rand;

/// The config of tests/lm/training-v1, and of the seeds made from it.
using TinyConfig = ModelConfig<Config<Hidden<4>, Scales<1, 2>, Heads<1, 1>>, Blocks<1>, Mlp<4>,
                               Vocab<256>, TiedEmbeddings>;

constexpr const char* tiny_config_json = R"({"hidden_size": 4, "scales": [1, 2], "num_heads": 2,
    "num_hidden_layers": 1, "intermediate_size": 4, "vocab_size": 256,
    "tie_word_embeddings": true})";

void require(bool condition, const char* message) {
  if (!condition) throw std::logic_error(message);
}

// The readers.

void read_safetensors(TempDirectory& directory, const std::string& input) {
  const SafeTensors file(directory.write("model.safetensors", input));
  directory.write("config.json", tiny_config_json);
  if (io::is_packed(file)) {
    static_cast<void>(load<Weights<TinyConfig, CpuInt4>>(directory.path()));
  } else if (!file.metadata("steps").empty()) {
    directory.write(TrainingCheckpoint::file_name, input);
    const auto state = TrainingCheckpoint(directory.path(), {{"--steps", "8"}})
                           .load_optimizer_state<AdamState<TinyConfig>>();
    require(state.step_count >= 0 && state.update_count >= 0, "a count is negative");
  } else {
    for (const std::string& name : file.names()) {
      const std::string type = file.dtype(name);
      if (type == "U8") {
        static_cast<void>(file.read<std::uint8_t>(name));
      } else if (type == "I32") {
        static_cast<void>(file.read<std::int32_t>(name));
      } else {
        static_cast<void>(file.read<float>(name));
      }
    }
    static_cast<void>(load<Weights<TinyConfig>>(directory.path()));
  }
}

template <class... Configs>
void read_config(TempDirectory& directory, const std::string& input) {
  const io::JsonDocument config(directory.write("config.json", input));
  const auto check = [&]<class C>(C /*config*/) {
    try {
      io::check_config(config.get_root(), C::layer, io::get_model_spec<C>());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next config may get further
    }
  };
  (check(Configs{}), ...);
}

void read_index(TempDirectory& directory, const std::string& input) {
  static const auto model_directory = [&] {
    for (const std::string name : {"outside", "model/a", "model/more/b"}) {
      directory.write(name,
                      make_safetensors_file({{name.substr(name.size() - 1), {"U8", {1}, "x"}}}));
    }
    return std::filesystem::canonical(directory.path() / "model");
  }();
  directory.write("model/model.safetensors.index.json", input);
  for (const auto& [name, shard] : io::open_shards(model_directory)) {
    require(
        std::filesystem::canonical(shard->path()).string().starts_with(model_directory.string()),
        "a shard is outside the directory");
  }
}

/// A zero byte separates the tokenizer.json from a text to encode.
void read_tokenizer(TempDirectory& directory, const std::string& input) {
  const std::size_t end = std::min(input.find('\0'), input.size());
  directory.write("config.json", "{}");
  directory.write("tokenizer.json", input.substr(0, end));
  const Tokenizer tokenizer(directory.path());
  const std::vector<Token> tokens = tokenizer.encode(input.substr(end));
  for (const Token token : tokens) {
    require(token >= 0 && token < tokenizer.size(), "a token is outside the vocabulary");
  }
  static_cast<void>(Json(tokenizer.decode(tokens)).dump());  // throws on invalid UTF-8
}

/// The vocabulary size determines the width of ids without a header.
void read_tokens(TempDirectory& directory, const std::string& input) {
  const auto path =
      directory.write(input.starts_with(io::npy_magic) ? "ids.npy" : "ids.bin", input);
  for (const int vocab_size : {256, 70'000}) {
    try {
      const TokenFile file(path, vocab_size);
      require(file.size() <= input.size(), "a file has more tokens than bytes");
      file.for_each_block([&](std::span<const Token> tokens) {
        for (const Token token : tokens) {
          require(token >= 0 && token < vocab_size, "a token is outside the vocabulary");
        }
      });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next size may accept it
    }
  }
}

void read_state(TempDirectory& /*directory*/, const std::string& input) {
  static const Weights<CrossBackendModel> weights(fill_exact_values);
  static Stack<CrossBackendModel, Cpu, Recurrent, 4> stack{weights};
  const auto bytes = std::as_bytes(std::span(input));
  State<CrossBackendModel> state;
  state.load(bytes, weights);
  std::vector<std::byte> saved_again(State<CrossBackendModel>::saved_bytes);
  state.save(saved_again, weights);
  // From the config to the end of the payload, the versions have the same bytes.
  const auto payload = std::span(saved_again).subspan(12, saved_again.size() - 36);
  require(std::ranges::equal(payload, bytes.subspan(12, payload.size())),
          "a loaded state is saved as other bytes");
  std::vector<float> values(std::size_t{3} * CrossBackendModel::hidden);
  const Rows<float> rows{values.data(), 3, CrossBackendModel::hidden};
  stack.forward(state, rows, rows);
}

// Mutations that keep a file's syntax, lengths and checksum, and so get past the first checks.

std::string mutate_bytes(std::string bytes, Random& /*random*/) {
  const std::size_t size = bytes.size();
  bytes.resize(size + 64);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

Json& pick_random_value(Json& root, Random& random) {
  Json* value = &root;
  while (value->is_structured() && !value->empty() && random() % 8 != 0) {
    value = &*std::next(value->begin(), static_cast<int>(random() % value->size()));
  }
  return *value;
}

std::string mutate_json(std::string text, Random& random) {
  static const Json edge_cases = Json::parse(R"([null, true, false, 0, 1, -1, 0.5, 1e-320, 1e300,
      65536, 2147483647, 2147483648, 18446744073709551615, "", "..", "\u0000", [], [[]], {}])");
  Json root = Json::parse(text, nullptr, false);
  if (root.is_discarded()) return text;
  Json& value = pick_random_value(root, random);
  const auto choice = random() % 4;
  if (choice == 0) value = edge_cases[random() % edge_cases.size()];
  if (choice == 1) value = Json(pick_random_value(root, random));
  if (choice == 2 && value.is_structured() && !value.empty()) {
    value.erase(std::next(value.begin(), static_cast<int>(random() % value.size())));
  } else if (choice >= 2) {
    const Json changed = Json::parse(mutate_bytes(value.dump(), random), nullptr, false);
    if (!changed.is_discarded()) value = changed;
  }
  return root.dump();
}

std::string mutate_header(std::string file, Random& random) {
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), std::min(sizeof length, file.size()));
  if (file.size() < sizeof length || length > file.size() - sizeof length) return file;
  std::string header = mutate_json(file.substr(sizeof length, length), random);
  header.resize(detail::round_up(sizeof length + header.size(), 64) - sizeof length, ' ');
  return make_safetensors_file(header, file.substr(sizeof length + length));
}

std::string mutate_tokenizer(std::string input, Random& random) {
  const std::size_t end = std::min(input.find('\0'), input.size());
  if (random() % 4 == 0) {
    return input.replace(end, input.size(), mutate_bytes(input.substr(end), random));
  }
  return input.replace(0, end, mutate_json(input.substr(0, end), random));
}

std::string mutate_state(std::string saved, Random& random) {
  constexpr std::size_t prefix_size = 128;  // the version, the config and the pooling cursors
  if (saved.size() < prefix_size + sizeof(detail::Checksum)) return saved;
  saved.resize(saved.size() - sizeof(detail::Checksum));
  const std::size_t size = random() % 2 == 0 ? prefix_size : saved.size();
  saved.replace(0, size, mutate_bytes(saved.substr(0, size), random).append(size, '\0'), 0, size);
  const auto checksum = detail::compute_checksum<std::uint32_t>(std::as_bytes(std::span(saved)));
  return saved + to_bytes<std::uint64_t>({checksum[0], checksum[1]});
}

struct Reader {
  void (*read)(TempDirectory&, const std::string&);
  std::string (*mutate)(std::string, Random&);
};

const Reader& get_selected_reader() {
  using Plain = ModelConfig<Config<Hidden<64>, Scales<1>>, Blocks<2>, Vocab<32000>>;
  using Full = Config<Hidden<64>, MeanFusion, ShortConv<3>, FeatureMap<Activation::silu>>;
  static const std::map<std::string_view, Reader> readers{
      {"safetensors", {read_safetensors, mutate_header}},
      {"config", {read_config<TinyConfig, Plain, Full>, mutate_json}},
      {"index", {read_index, mutate_json}},
      {"tokenizer", {read_tokenizer, mutate_tokenizer}},
      {"tokens", {read_tokens, mutate_bytes}},
      {"state", {read_state, mutate_state}}};
  const char* name = std::getenv("MSGLA_READER");  // NOLINT(concurrency-mt-unsafe): one thread
  return readers.at(name == nullptr ? "" : name);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static TempDirectory directory;
  try {
    get_selected_reader().read(directory, {data, size});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a rejection is a valid result
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  Random random(seed);
  random.discard(1);
  const auto mutate = random() % 4 == 0 ? mutate_bytes : get_selected_reader().mutate;
  return mutate({data, size}, random).copy(data, max_size);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace msgla::test
