// Packed directories. Those in packed-v1 were written by release 0.1.0 and the others by
// 0.2.0. They must load in all later releases.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <span>
#include <string>
#include <vector>

#include "io/errors.hpp"
#include "io/files.hpp"
#include "msgla/io.hpp"
#include "support/golden_files.hpp"
#include "support/layer_fixture.hpp"

TYPE_TO_STRING_AS("f32", msgla::Cpu);
TYPE_TO_STRING_AS("bf16", msgla::CpuBf16);
TYPE_TO_STRING_AS("int8", msgla::CpuInt8);
TYPE_TO_STRING_AS("int4", msgla::CpuInt4);

namespace msgla::test {
namespace {

namespace fs = std::filesystem;

template <int Scale>
using PackedConfig = ModelConfig<
    Config<Hidden<66>, Scales<1, Scale>, Heads<1, 1>, KeyDim<4>, ValueDim<6>, ShortConv<2>>,
    Blocks<1>, Mlp<8>, Vocab<70>, TiedEmbeddings>;
using C = PackedConfig<2>;

template <class B>
fs::path get_fixture_directory(int version = 3) {
  return fs::path(MSGLA_TEST_FIXTURES) / ("packed-v" + std::to_string(version)) /
         get_format_name(B::Matrix::format);
}

template <class B>
std::string get_weight_bytes(WeightsView<C, B> view) {
  return {reinterpret_cast<const char*>(view.data), WeightsView<C, B>::bytes};
}

/// Two blocks, as in a keyword spotter.
template <int Width, class B>
constexpr std::size_t small_model_bytes =
    WeightsView<ModelConfig<Config<Hidden<Width>, Scales<1, 2, 4>, Heads<2, 1, 1>,
                                   KeyDim<Width / 8>, ValueDim<Width / 4>>,
                            Blocks<2>, Mlp<2 * Width>>,
                B>::bytes;

template <int Width>
void check_small_model_bytes(std::size_t max_f32, std::size_t max_int8, std::size_t max_int4) {
  CAPTURE(Width);
  CHECK(small_model_bytes<Width, Cpu> <= max_f32);
  CHECK(small_model_bytes<Width, CpuInt8> <= max_int8);
  CHECK(small_model_bytes<Width, CpuInt4> <= max_int4);
  CHECK(small_model_bytes<Width, CpuBf16> < small_model_bytes<Width, Cpu>);
  CHECK(small_model_bytes<Width, CpuInt8> < small_model_bytes<Width, CpuBf16>);
  CHECK(small_model_bytes<Width, CpuInt4> < small_model_bytes<Width, CpuInt8>);
}

TEST_CASE("small models fit their byte budgets, and a narrower format is smaller") {
  check_small_model_bytes<16>(32'000, 16'000, 14'000);
  check_small_model_bytes<32>(108'000, 44'000, 34'000);
  for (int input_count = 3; input_count <= 300; ++input_count) {
    const auto count_words = [&]<class B>(B) {
      return B::Matrix::get_element_count(1, input_count);
    };
    CAPTURE(input_count);
    CHECK(count_words(CpuBf16{}) <= count_words(Cpu{}));
    CHECK(count_words(CpuInt8{}) <= count_words(CpuBf16{}));
    CHECK(count_words(CpuInt4{}) <= count_words(CpuInt8{}));
  }
}

TEST_CASE("only padded sizes and missing input scales need a migration") {
  using Aligned =
      Config<Hidden<128>, Scales<1, 2>, Heads<1, 1>, KeyDim<16>, ValueDim<64>, ShortConv<2>>;
  using Layout = detail::io::EarlierPackedLayout<CpuBf16::Matrix>;
  CHECK(Layout(1, detail::list_weight_entries<Aligned, CpuBf16>()).is_current());
  CHECK(!Layout(1, detail::list_weight_entries<C, CpuBf16>()).is_current());
  CHECK(Layout(2, detail::list_weight_entries<C, CpuBf16>()).is_current());
  using Int8Layout = detail::io::EarlierPackedLayout<CpuInt8::Matrix>;
  CHECK(!Int8Layout(2, detail::list_weight_entries<C, CpuInt8>()).is_current());
}

/// Column 3 of each matrix has the weights of an outlier channel.
void fill_outlier_values(const TensorInfo& tensor, std::span<float> values) {
  fill_exact_values(tensor, values);
  if (tensor.shape.size() != 2) return;
  for (std::size_t i = 3; i < values.size(); i += tensor.shape.back()) values[i] /= 1024;
}

TEST_CASE("stored input scales restore the weights of outlier channels") {
  const MappedWeights<C, CpuInt8> mapped(get_fixture_directory<CpuInt8>().concat("-outliers"));
  for (const auto& registered : detail::list_weight_entries<C, CpuInt8>()) {
    if (registered.entry.layout != detail::StorageLayout::packed) continue;
    const auto matrix =
        registered.entry.get_matrix<CpuInt8::Matrix>(WeightsView<C, CpuInt8>(mapped).data);
    const std::vector<float> expected = detail::read_entry_values(registered, fill_outlier_values);
    double max_error = 0;
    for (int i = 0; i < std::ssize(expected); ++i) {
      const double error = std::abs(matrix.at(i / matrix.cols, i % matrix.cols) - expected[i]);
      max_error = std::max(max_error, error * (i % matrix.cols == 3 ? 1024 : 1));
    }
    CHECK(max_error <= 1.0 / 512);  // one level
  }
}

TEST_CASE("bf16_dot maps the directories of bf16") {
  const MappedWeights<C, CpuBf16Dot> mapped(get_fixture_directory<CpuBf16>());
  const Weights<C, CpuBf16> weights(fill_exact_values);
  CHECK((get_weight_bytes<CpuBf16Dot>(mapped) == get_weight_bytes<CpuBf16>(weights)));
}

TEST_CASE_TEMPLATE("a directory of each version maps, loads and is written as the current one", B,
                   Cpu, CpuBf16, CpuInt8, CpuInt4) {
  fs::path directory;
  SUBCASE("version 1") { directory = get_fixture_directory<B>(1); }
  SUBCASE("version 2") { directory = get_fixture_directory<B>(2); }
  SUBCASE("version 3") { directory = get_fixture_directory<B>(3); }
  const Weights<C, B> weights(fill_exact_values);
  const MappedWeights<C, B> mapped(directory);
  const auto copied = load<Weights<C, B>>(directory);
  CHECK((get_weight_bytes<B>(mapped) == get_weight_bytes<B>(weights)));
  CHECK(read_weight_format(directory) == B::Matrix::format);
  CHECK((get_weight_bytes<B>(copied) == get_weight_bytes<B>(weights)));

  const TempDirectory temp;
  save_packed(copied, directory, temp.path() / "new" / "directory" / "");
  for (const char* file : {"config.json", "model.safetensors"}) {
    CHECK((read_file_contents(temp.path() / "new/directory" / file) ==
           read_file_contents(get_fixture_directory<B>() / file)));
  }

  // A directory packed from a checkpoint also has that checkpoint's fingerprint.
  save_packed(weights, get_fixture_directory<B>(), temp.path() / "fingerprinted");
  const MappedWeights<C, B> fingerprinted(temp.path() / "fingerprinted");
  CHECK((get_weight_bytes<B>(fingerprinted) == get_weight_bytes<B>(mapped)));
  CHECK(fingerprinted.get_fingerprint() == Weights<C>(fill_exact_values).get_fingerprint());
  CHECK(copied.get_fingerprint() == mapped.get_fingerprint());
}

TEST_CASE("mapped weights give the oracle's logits") {
  const auto tensors = make_exact_tensors(Weights<C>::tensors());
  const MappedWeights<C, CpuBf16> weights(get_fixture_directory<CpuBf16>());
  LanguageModel<C, CpuBf16> model{weights};
  State<C> state;
  const std::vector<Token> tokens{3, 69, 0, 64, 17};
  DeviceMatrix<float> logits(5, C::vocab);
  model.forward(state, tokens, logits.rows());
  CHECK_CLOSE(logits.to_host(),
              oracle::compute_logits(make_oracle_options(C::layer), {&tensors}, tokens));
}

TEST_CASE("a model for one token at a time decodes to the oracle's logits") {
  const auto tensors = make_exact_tensors(Weights<C>::tensors());
  const MappedWeights<C, CpuBf16> weights(get_fixture_directory<CpuBf16>());
  LanguageModel<C, CpuBf16, Recurrent, 1> model{weights};
  State<C> state;
  const std::vector<Token> tokens{3, 69, 0, 64, 17};
  DeviceMatrix<float> logits(5, C::vocab);
  for (int t = 0; t < 5; ++t) {
    CHECK_FAILS(model.decode(state, std::vector{70}, logits.rows().slice(t, 1)),
                "outside the vocabulary");
    model.decode(state, {&tokens[t], 1}, logits.rows().slice(t, 1));
  }
  CHECK_CLOSE(logits.to_host(),
              oracle::compute_logits(make_oracle_options(C::layer), {&tensors}, tokens));
}

TEST_CASE("a corrupt or incompatible file is rejected with its cause") {
  const std::string valid_file =
      read_file_contents(get_fixture_directory<CpuInt8>() / "model.safetensors");
  TempDirectory temp;
  temp.write("config.json", read_file_contents(get_fixture_directory<CpuInt8>() / "config.json"));
  const auto check_rejected = [&](const std::string& content, const std::string& cause) {
    temp.write("model.safetensors", content);
    check_error([&] { return MappedWeights<C, CpuInt8>(temp.path()); },
                "model.safetensors: " + cause);
  };
  const auto replace_first = [&](const std::string& pattern, const std::string& replacement) {
    return std::string(valid_file).replace(valid_file.find(pattern), pattern.size(), replacement);
  };
  std::string flipped = valid_file;
  flipped[valid_file.size() / 2] ^= 1;
  check_rejected(flipped, "is corrupt");
  check_rejected(valid_file.substr(0, valid_file.size() - 1), "is truncated");
  check_rejected(replace_first(R"("version":"3")", R"("version":"4")"), "is packed in version `4`");
  check_rejected(replace_first(R"("version":"3")", R"("version":"1")"),
                 "tensor model.embeddings.weight is at bytes");
  std::string flipped_v1 =
      read_file_contents(get_fixture_directory<CpuInt8>(1) / "model.safetensors");
  flipped_v1.back() ^= 1;
  check_rejected(flipped_v1, "is corrupt");
  check_rejected(replace_first(R"("msgla")", R"("other")"), "is not packed");
  check_rejected(replace_first("model.norm.", "model.mean."),
                 "tensor model.norm.weight is missing");
  check_rejected(replace_first(R"("U8")", R"("I8")"), "tensor model.embeddings.weight is I8");
  check_rejected(read_file_contents(get_fixture_directory<CpuInt4>() / "model.safetensors"),
                 "holds int4 weights, but int8");

  const std::size_t data = valid_file.size() - Weights<C, CpuInt8>::bytes;
  check_rejected(
      make_safetensors_file(valid_file.substr(8, data - 8) + " ", valid_file.substr(data)),
      "has been rewritten");
  std::string swapped = valid_file;
  swapped[valid_file.find("branches.0.o_proj") + 9] = '1';
  swapped[valid_file.find("branches.1.o_proj") + 9] = '0';
  check_rejected(swapped, "tensor model.layers.0.attn.branches.0.o_proj.weight is at bytes");

  check_error([] { return load<Weights<C>>(get_fixture_directory<CpuInt8>()); },
              "but f32 was requested");
  check_error([] { return MappedWeights<PackedConfig<4>>(get_fixture_directory<Cpu>()); },
              "scales is [1,2]");
}

TEST_CASE("saving replaces nothing, and a failure leaves nothing") {
  const Weights<C, CpuInt4> weights(fill_exact_values);
  const fs::path source = get_fixture_directory<CpuInt4>();
  TempDirectory temp;
  const fs::path existing_file = temp.write("existing/notes", "mine");
  check_error([&] { save_packed(weights, source, existing_file.parent_path()); }, "already exists");
  check_error([&] { save_packed(weights, source, existing_file); }, "already exists");
  check_error([&] { save_packed(weights, source, existing_file / "below"); }, "cannot be created");
  CHECK(read_file_contents(existing_file) == "mine");

#ifndef _WIN32  // MinGW cannot create symbolic links
  temp.write("existing/config.json", read_file_contents(source / "config.json"));
  fs::create_symlink("nowhere", temp.path() / "existing/tokenizer.json");
  check_error([&] { save_packed(weights, temp.path() / "existing", temp.path() / "new"); },
              "tokenizer.json: cannot be read");
#endif
  CHECK(std::distance(fs::directory_iterator(temp.path()), {}) == 1);

  fs::create_directory(temp.path() / "empty");
#ifndef __EMSCRIPTEN__  // it has no file locks
  {
    const detail::io::DirectoryLock lock(temp.path() / "empty");
    check_error([&] { save_packed(weights, source, temp.path() / "empty"); },
                "empty: is in use by another run");
  }
#endif
  save_packed(weights, source, temp.path() / "empty");
  CHECK(is_packed(temp.path() / "empty"));
  CHECK(!is_packed(temp.path() / "existing"));
}

}  // namespace
}  // namespace msgla::test
