#include "msgla/io/load.hpp"

#include <doctest/doctest.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/errors.hpp"
#include "io/fake_weights.hpp"
#include "io/files.hpp"
#include "msgla/io/stored_format.hpp"
#include "support/data.hpp"

namespace msgla::test {
namespace {

using SmallLayer = Config<Hidden<8>>;
using SmallModel = ModelConfig<SmallLayer, Blocks<2>, Mlp<12>, Vocab<10>>;
using SmallTied = ModelConfig<SmallLayer, Blocks<2>, Mlp<12>, Vocab<10>, TiedEmbeddings>;

constexpr const char* layer_json = R"({"model_type": "ms_gla", "hidden_size": 8})";
constexpr const char* model_json = R"({"model_type": "ms_gla", "hidden_size": 8,
    "num_hidden_layers": 2, "intermediate_size": 12, "vocab_size": 10})";

/// A checkpoint of config C, in which all values differ. Tests alter it before they load it.
template <class C>
struct CheckpointFixture {
  explicit CheckpointFixture(const char* changes = "{}")
      : config(Json::parse(AnyModelConfig<C> ? model_json : layer_json)) {
    config.update(Json::parse(changes));
    float next_value = 1;
    for (const TensorInfo& tensor : FakeWeights<C>::tensors()) {
      std::vector<float>& numbers = values[tensor.name];
      numbers.resize(tensor.size());
      std::iota(numbers.begin(), numbers.end(), next_value);
      next_value = numbers.back() + 1;
      tensors[tensor.name] = {"F32", tensor.shape, to_bytes(numbers)};
    }
  }

  void rename(const std::string& pattern, const std::string& replacement) {
    for (auto& [name, tensor] : std::exchange(tensors, {})) {
      const std::size_t offset = name.find(pattern);
      std::string renamed = name;
      if (offset != std::string::npos) renamed.replace(offset, pattern.size(), replacement);
      tensors[renamed] = std::move(tensor);
    }
  }

  void write() {
    directory.write("config.json", config.dump());
    directory.write("model.safetensors", make_safetensors_file(tensors));
  }

  /// Distributes the tensors over two shards, and returns the index.
  Json write_shards() {
    Json index;
    std::map<std::string, RawTensors> shards;
    for (const auto& [name, tensor] : tensors) {
      const char* shard = index["weight_map"].size() % 2 == 0 ? "a.safetensors" : "b.safetensors";
      index["weight_map"][name] = shard;
      shards[shard][name] = tensor;
    }
    for (const auto& [name, content] : shards) {
      directory.write(name, make_safetensors_file(content));
    }
    directory.write("config.json", config.dump());
    directory.write("model.safetensors.index.json", index.dump());
    return index;
  }

  [[nodiscard]] auto read() const { return load<FakeWeights<C>>(directory.path()).values; }

  void check_loads() {
    write();
    CHECK(read() == values);
  }

  void check_rejected(const std::string& message) {
    write();
    check_read_error(message);
  }

  void check_read_error(const std::string& message) const {
    check_error([&] { return read(); }, message);
  }

  TempDirectory directory;
  Json config;
  RawTensors tensors;
  std::map<std::string, std::vector<float>> values;
};

TEST_CASE("load: a layer and a model get their values, with defaults for missing keys") {
  CheckpointFixture<SmallLayer>().check_loads();
  CheckpointFixture<SmallModel>().check_loads();
  CheckpointFixture<ModelConfig<SmallLayer, Blocks<2>, Vocab<10>>>(R"({"intermediate_size": null})")
      .check_loads();
}

TEST_CASE("load: every layer option has its key") {
  using Full = Config<Hidden<60>, Scales<3, 1>, Heads<1, 2>, KeyDim<12>, ValueDim<22>, MeanFusion,
                      ShortConv<3>, FeatureMap<Activation::silu>, ClampMin<-0.5>, NoOutputGate,
                      NoNormWeight, NormEps<1e-5>, LastTokenPooling>;
  CheckpointFixture<Full>(
      R"({"hidden_size": 60, "scales": [3, 1], "scale_num_heads": [1, 2], "num_heads": 3,
      "expand_k": 0.6, "expand_v": 1.1, "fuse_mode": "mean", "use_short_conv": true,
      "conv_size": 3, "feature_map": "swish", "clamp_min": -0.5, "use_output_gate": false,
      "elementwise_affine": false, "rms_norm_eps": 1e-5, "pool_mode": "last"})")
      .check_loads();
}

TEST_CASE("load: input_size and output_size must match, and need vocab_size 0") {
  using Fixture = CheckpointFixture<ModelConfig<SmallLayer, Blocks<2>, Mlp<12>, Inputs<13>>>;
  Fixture(R"({"vocab_size": 0, "input_size": 13})").check_loads();
  Fixture(R"({"vocab_size": 0})").check_rejected("input_size is missing, but that means 0 and the");
  Fixture(R"({"vocab_size": 0, "input_size": 13, "output_size": 1})")
      .check_rejected("output_size is 1, but the compiled config has 0");
  Fixture(R"({"vocab_size": null, "input_size": 13})")
      .check_rejected("input_size is 13, but that needs vocab_size 0, not 32000");
}

TEST_CASE("load: a config.json that differs is rejected with the key and both values") {
  const std::map<std::string, std::string> messages{
      {R"({"hidden_size": 16})", "hidden_size is 16, but the compiled config has 8"},
      {R"({"scales": [1, 2, 8]})", "scales is [1,2,8], but the compiled config has [1,2,4]"},
      {R"({"num_heads": 8})", "num_heads is 8, but the compiled config has 4"},
      {R"({"scale_num_heads": [1, 2, 1]})", "is [1,2,1], but the compiled config has [2,1,1]"},
      {R"({"expand_k": 1})", "expand_k is 1, but that means 2 channels per head and the compiled"},
      {R"({"expand_v": 2})", "expand_v is 2, but that means 4 channels per head"},
      {R"({"pool_mode": "last"})", R"(pool_mode is "last", but the compiled config has "avg")"},
      {R"({"fuse_mode": "mean"})", R"(fuse_mode is "mean", but the compiled config has "softmax")"},
      {R"({"use_short_conv": true})", "use_short_conv is true, but the compiled config has false"},
      {R"({"feature_map": "relu"})", R"(feature_map is "relu", but the compiled config has null)"},
      {R"({"clamp_min": -1})", "clamp_min is -1, but the compiled config has null"},
      {R"({"use_output_gate": false})", "use_output_gate is false"},
      {R"({"elementwise_affine": false})", "elementwise_affine is false"},
      {R"({"norm_eps": 1e-5})", ": norm_eps is 1e-05, but the compiled config has 1e-06"},
      {R"({"rms_norm_eps": 1e-5})", "rms_norm_eps is 1e-05, but the compiled config has 1e-06"},
      {R"({"model_type": "gla"})", "that means [1] as scales and the compiled config has [1,2,4]"},
      {R"({"num_hidden_layers": 3})", "num_hidden_layers is 3, but the compiled config has 2"},
      {R"({"num_hidden_layers": null})", "num_hidden_layers is null"},
      {R"({"intermediate_size": null})",
       "hidden_ratio is missing, but that means 256 as intermediate_size and the compiled config"},
      {R"({"vocab_size": 11})", "vocab_size is 11, but the compiled config has 10"},
      {R"({"tie_word_embeddings": true})", "tie_word_embeddings is true"}};
  for (const auto& [changes, message] : messages) {
    CheckpointFixture<SmallModel>(changes.c_str()).check_rejected(message);
  }
  CheckpointFixture<SmallLayer>(R"({"num_hidden_layers": 2})").check_rejected("is a single layer");
  CheckpointFixture<Config<Hidden<8>, ShortConv<3>>>(R"({"use_short_conv": true})")
      .check_rejected("conv_size is missing, but that means 4 and the compiled config has 3");
}

TEST_CASE("load: unimplemented and invalid values are rejected by key") {
  for (const char* changes :
       {R"({"model_type": "llama"})", R"({"attn": {"layers": [0]}})", R"({"num_kv_heads": 2})",
        R"({"hidden_act": "gelu"})", R"({"pool_mode": "max"})", R"({"fuse_mode": "sum"})",
        R"({"feature_map": "elu"})", R"({"gate_low_rank_dim": 8})",
        R"({"gate_logit_normalizer": 8})", R"({"attnres_block_size": 2})"}) {
    const Json change = Json::parse(changes);
    CheckpointFixture<SmallLayer>(changes).check_rejected(
        change.begin().key() + " is " + change.front().dump() + ", but msgla implements only");
  }
  CheckpointFixture<SmallLayer>(R"({"hidden_size": "8"})")
      .check_rejected("but it must be a number");
  CheckpointFixture<SmallLayer>(R"({"hidden_size": 8.5})")
      .check_rejected("but it must be an integer");
  CheckpointFixture<SmallLayer>(R"({"scales": 1})")
      .check_rejected("scales is 1, but it must be a list");
  CheckpointFixture<SmallLayer>(R"({"expand_k": 1e300})").check_rejected("give a width below");
  CheckpointFixture<SmallLayer>(R"({"use_short_conv": 0})")
      .check_rejected("it must be true or false");
}

TEST_CASE("load: a null boolean is false, as it is in Python") {
  constexpr const char* nulls = R"({"use_output_gate": null, "elementwise_affine": null})";
  CheckpointFixture<Config<Hidden<8>, NoOutputGate, NoNormWeight>>(nulls).check_loads();
  CheckpointFixture<SmallLayer>(nulls).check_rejected(
      "use_output_gate is null, but that means false");
}

TEST_CASE("load: config.json with a byte-order mark, CRLF and floats for integers") {
  CheckpointFixture<SmallLayer> fixture;
  fixture.write();
  fixture.directory.write("config.json",
                          "\xef\xbb\xbf{\r\n\"hidden_size\": 8.0,\r\n\"scales\": [1.0, 2, 4],\r\n"
                          "\"norm_eps\": 9.999999974752427e-07, \"num_kv_heads\": 4.0,\r\n"
                          "\"attn_mode\": \"fused_recurrent\", \"notes\": {\"by\": []}\r\n}\r\n");
  CHECK(fixture.read() == fixture.values);
}

TEST_CASE("load: absent or unreadable files are named") {
  CheckpointFixture<SmallLayer> fixture;
  fixture.check_read_error("config.json: cannot be read");
  fixture.directory.write("config.json", "{\n\"hidden_size\": 8,\n}");
  fixture.check_read_error("config.json: is not valid JSON: parse error at line 3");
  fixture.directory.write("config.json", {"\xff\xfe{\0}\0", 6});
  fixture.check_read_error("config.json: is UTF-16");
  fixture.directory.write("config.json", layer_json);
  std::filesystem::resize_file(fixture.directory.path() / "config.json", 100'000'001);
  fixture.check_read_error("config.json: has 100000001 bytes, over the limit");

  fixture.directory.write("config.json", layer_json);
  fixture.check_read_error("has neither model.safetensors nor");
  fixture.directory.write("pytorch_model.bin", "PK\3\4");
  fixture.check_read_error("only as a PyTorch pickle");
  fixture.directory.write("model.safetensors", lfs_pointer);
  fixture.check_read_error("model.safetensors: is a Git LFS pointer");
}

TEST_CASE("load: an adapter beside complete weights is not ignored") {
  CheckpointFixture<SmallLayer> fixture;
  fixture.directory.write("adapter_config.json", "{}");
  fixture.check_rejected("which msgla does not apply; save the result of merge_and_unload()");
}

TEST_CASE("load: an extra or missing tensor, or one with the wrong shape or type, is named") {
  CheckpointFixture<SmallLayer> fixture;
  SUBCASE("extra") {
    fixture.tensors["fuse.scale"] = fixture.tensors["fuse.bias"];
    fixture.check_rejected("tensor fuse.scale has shape [3], but the compiled config has no such");
  }
  SUBCASE("missing") {
    fixture.tensors.erase("fuse.weight");
    fixture.check_rejected(
        "fuse.weight is missing, but the compiled config needs it, with shape [3, 8]");
  }
  SUBCASE("wrong shape") {
    fixture.tensors["fuse.weight"].shape = {8, 3};
    fixture.check_rejected("fuse.weight has shape [8, 3], but the compiled config needs [3, 8]");
  }
  SUBCASE("wrong type") {
    fixture.tensors["fuse.bias"].dtype = "I32";
    fixture.check_rejected("tensor fuse.bias is I32");
  }
}

TEST_CASE("load: the weights are not constructed from an invalid checkpoint") {
  struct NeverConstructed : FakeWeights<SmallLayer> {
    explicit NeverConstructed(
        const std::function<void(const TensorInfo&, std::span<float>)>& /*source*/)
        : FakeWeights([](const TensorInfo&, std::span<float>) { throw Error("constructed"); }) {}
  };
  CheckpointFixture<SmallLayer> fixture;
  fixture.tensors["fuse.bias"].dtype = "I32";
  fixture.write();
  check_error([&] { return load<NeverConstructed>(fixture.directory.path()); }, "fuse.bias is I32");
}

TEST_CASE("load: a tensor that is not finite is named") {
  CheckpointFixture<SmallLayer> fixture;
  fixture.tensors["fuse.bias"].data =
      to_bytes<float>({0, std::numeric_limits<float>::infinity(), 0});
  fixture.check_rejected("tensor fuse.bias is not finite: element 1 is inf");
}

TEST_CASE("read_weight_format: bf16 only if all tensors of all shards are BF16") {
  CheckpointFixture<SmallLayer> fixture;
  for (auto& [name, tensor] : fixture.tensors) {
    tensor = {"BF16", tensor.shape, tensor.data.substr(tensor.data.size() / 2)};
  }
  fixture.write_shards();
  CHECK(read_weight_format(fixture.directory.path()) == WeightFormat::bf16);
  fixture.tensors["fuse.weight"].dtype = "F16";
  fixture.write_shards();
  CHECK(read_weight_format(fixture.directory.path()) == WeightFormat::f32);
}

TEST_CASE("load: only a tied model may lack its head") {
  CheckpointFixture<SmallModel> untied;
  untied.tensors.erase("lm_head.weight");
  untied.check_rejected("tensor lm_head.weight is missing");

  CheckpointFixture<SmallTied> tied(R"({"tie_word_embeddings": true})");
  tied.check_loads();
  tied.tensors["lm_head.weight"] = tied.tensors["model.embeddings.weight"];
  tied.check_loads();
  tied.tensors["lm_head.weight"].shape = {8, 10};
  tied.check_rejected("lm_head.weight has shape [8, 10]");
  tied.rename("model.embeddings", "lm_head");
  tied.check_loads();
}

TEST_CASE("load: a tied model's stored head must equal its embeddings") {
  CheckpointFixture<SmallTied> tied(R"({"tie_word_embeddings": true})");
  std::vector<float> head = tied.values["model.embeddings.weight"];
  head.back() += 1;
  tied.tensors["lm_head.weight"] = {"F32", {10, 8}, to_bytes(head)};
  tied.check_rejected("tensor lm_head.weight differs from model.embeddings.weight");
}

TEST_CASE("load: a stack on feature vectors ignores the embeddings and the head") {
  CheckpointFixture<ModelConfig<SmallLayer, Blocks<2>, Mlp<12>>> stack;
  stack.check_loads();
  stack.tensors = CheckpointFixture<SmallModel>().tensors;
  stack.check_loads();
}

TEST_CASE("load: plain GLA has one branch and no router") {
  CheckpointFixture<Config<Hidden<8>, Scales<1>>> fixture(R"({"model_type": "gla"})");
  fixture.rename("branches.0.", "");
  for (const char* name : {"fuse.weight", "fuse.bias"}) {
    fixture.tensors.erase(name);
    fixture.values[name].assign(fixture.values[name].size(), 0);
  }
  fixture.check_loads();
}

TEST_CASE("load: the head norm has two names") {
  CheckpointFixture<SmallLayer> fixture;
  fixture.rename("g_norm_swish_gate", "g_norm");
  fixture.check_loads();
}

TEST_CASE("load: the old MLP layout stacks gate and up") {
  CheckpointFixture<SmallModel> fixture;
  const RawTensor up = fixture.tensors.extract("model.layers.1.mlp.up_proj.weight").mapped();
  fixture.check_rejected("tensor model.layers.1.mlp.up_proj.weight is missing");

  RawTensor& gate = fixture.tensors["model.layers.1.mlp.gate_proj.weight"];
  gate = {"F32", {24, 8}, gate.data + up.data};
  fixture.check_loads();
  gate.shape = {12, 16};
  fixture.check_rejected("has shape [12, 16], but the compiled config needs [24, 8]");
}

TEST_CASE("load: shards") {
  CheckpointFixture<SmallLayer> fixture;
  Json index = fixture.write_shards();
  CHECK(fixture.read() == fixture.values);

  const auto check_entry_rejected = [&](const std::string& shard, const std::string& message) {
    index["weight_map"]["unknown"] = shard;
    fixture.directory.write("model.safetensors.index.json", index.dump());
    fixture.check_read_error(message);
  };
  const std::filesystem::path& directory = fixture.directory.path();
  check_entry_rejected("a.safetensors", "that shard has no such tensor");
  check_entry_rejected("c.safetensors", "c.safetensors: cannot be read");
  std::filesystem::copy_file(directory / "a.safetensors", directory / "c.safetensors");
  check_entry_rejected("c.safetensors", "is also in");
  for (const std::filesystem::path& external_path :
       {directory / "a.safetensors", ".." / directory.filename() / "a.safetensors",
        std::filesystem::path("x/../../a.safetensors"), std::filesystem::path()}) {
    check_entry_rejected(external_path.string(),
                         "must be a file inside the checkpoint's directory");
  }
  check_entry_rejected({"..\0/a.safetensors", 17},
                       "must be a file inside the checkpoint's directory");

  fixture.directory.write("model.safetensors.index.json",
                          R"({"weight_map": {)" + make_numbered_members(100'001));
  fixture.check_read_error("index.json: has more than 100000 tensors");
}

#ifndef _WIN32  // MinGW cannot create symbolic links
TEST_CASE("load: the files may be symbolic links, as in a Hugging Face cache") {
  CheckpointFixture<SmallLayer> blobs;
  blobs.write_shards();
  const TempDirectory snapshot;
  for (const auto& file : std::filesystem::directory_iterator(blobs.directory.path())) {
    std::filesystem::create_symlink(file.path().lexically_relative(snapshot.path()),
                                    snapshot.path() / file.path().filename());
  }
  CHECK(load<FakeWeights<SmallLayer>>(snapshot.path()).values == blobs.values);
}
#endif

template <class C>
void check_reference(const char* directory, const char* name, const char* stored_name) {
  const SafeTensors file(get_data_directory() / directory / "model.safetensors");
  CHECK(load<FakeWeights<C>>(get_data_directory() / directory).values.at(name) ==
        file.read<float>(stored_name));
}

TEST_SUITE("reference") {
  TEST_CASE("load: directories that the reference code wrote") {
    using Odd = Config<Hidden<60>, Scales<3, 1>, Heads<1, 2>, KeyDim<12>, ValueDim<22>>;
    using Bare = Config<Hidden<64>, FeatureMap<Activation::relu>, NoOutputGate, NoNormWeight>;
    check_reference<Odd>("layers/odd_sizes", "fuse.bias", "fuse.bias");
    check_reference<Bare>("layers/bare", "fuse.bias", "fuse.bias");
    check_reference<Config<Hidden<64>, ShortConv<>>>("layers/short_conv", "fuse.bias", "fuse.bias");
    check_reference<ModelConfig<Config<Hidden<128>>, Blocks<3>, Vocab<32000>, TiedEmbeddings>>(
        "models/bpe-s124", "model.embeddings.weight", "model.embeddings.weight");
    check_reference<ModelConfig<Config<Hidden<128>, Scales<1>>, Blocks<4>, Mlp<384>, Vocab<256>>>(
        "models/bytes-gla", "model.layers.3.attn.branches.0.q_proj.weight",
        "model.layers.3.attn.q_proj.weight");
  }

  TEST_CASE("load: the same shapes with other scales are rejected") {
    using Other = FakeWeights<Config<Hidden<64>, Scales<1, 4>>>;
    check_error([] { return load<Other>(get_data_directory() / "layers/s12"); },
                "scales is [1,2], but the compiled config has [1,4]");
  }
}

}  // namespace
}  // namespace msgla::test
