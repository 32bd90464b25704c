// Each data file is read as the ids that it holds, or rejected with its cause.
#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/errors.hpp"
#include "io/files.hpp"
#include "tiny_run.hpp"

namespace msgla::test {
namespace {

std::vector<Token> get_sample_ids() { return {5, 0, 127, 64, 1, 99}; }

std::string encode_ids(std::size_t id_size, bool is_big_endian = false) {
  std::string bytes;
  for (const Token id : get_sample_ids()) {
    std::string id_bytes = to_bytes<std::int64_t>({id}).substr(0, id_size);
    if (is_big_endian) std::ranges::reverse(id_bytes);
    bytes += id_bytes;
  }
  return bytes;
}

std::string make_npy_header(const std::string& dtype, const std::string& shape = "(6,)",
                            char version = 1, const std::string& fortran_order = "False") {
  const std::string dictionary = "{'descr': '" + dtype + "', 'fortran_order': " + fortran_order +
                                 ", 'shape': " + shape + ", }   \n";
  return std::string("\x93NUMPY") + version + '\0' +
         to_bytes<std::size_t>({dictionary.size()}).substr(0, version == 1 ? 2 : 4) + dictionary;
}

std::string make_llmc_header(std::int32_t magic, std::int32_t version) {
  std::vector<std::int32_t> words{magic, version, 6};
  words.resize(256);
  return to_bytes(words);
}

/// The directory has no tokenizer, which token ids do not need.
std::vector<Token> read_tokens(const std::string& name, const std::string& content,
                               int vocab_size = 32000) {
  TempDirectory temp;
  return lm::TokenReader(temp.path(), vocab_size).read_file(temp.write(name, content));
}

TEST_CASE("token ids are read from each format, in any letter case") {
  const std::vector<Token> expected = get_sample_ids();
  CHECK(read_tokens("ids.BIN", encode_ids(2)) == expected);
  CHECK(read_tokens("ids.bin", encode_ids(4), 65537) == expected);
  CHECK(read_tokens("ids.bin", make_llmc_header(20240520, 1) + encode_ids(2)) == expected);
  CHECK(read_tokens("ids.bin", make_llmc_header(20240801, 7) + encode_ids(4)) == expected);
  for (const std::string type : {"<i", "<u", ">i", ">u"}) {
    for (const int id_size : {1, 2, 4, 8}) {
      const std::string header = make_npy_header(type + std::to_string(id_size));
      CHECK(read_tokens("ids.npy", header + encode_ids(id_size, type[0] == '>')) == expected);
    }
  }
  for (const char version : {'\1', '\2', '\3'}) {
    const std::string header = make_npy_header("|u1", "(2, 3)", version);
    CHECK(read_tokens("ids.NPY", header + encode_ids(1)) == expected);
  }
}

TEST_CASE("a file that does not hold token ids as expected is rejected with its cause") {
  const auto check_rejected = [](const char* name, const std::string& content, const char* cause) {
    check_error([&] { return read_tokens(name, content); }, cause);
  };
  check_rejected("a.bin", encode_ids(4), "a.bin: holds ids wider than the uint16");
  check_rejected("a.bin", encode_ids(8), "wider than the uint16");
  check_error([] { return read_tokens("a.bin", encode_ids(8), 70000); }, "wider than the uint32");
  check_error([] { return read_tokens("a.bin", encode_ids(2), 70000); }, "were read as uint32");
  check_rejected("a.bin", encode_ids(2) + '\0', "not a multiple of the id size of 2");
  check_rejected("a.bin", std::string(64, 'a'), "holds text");
  check_rejected("a.bin", "\x1f\x8b\x08\x01", "compressed with gzip");
  check_rejected("a.bin", make_llmc_header(20240520, 1), "declares 6 ids of 2 bytes, but 0 bytes");
  check_rejected("a.npy", encode_ids(2), "has no .npy header");
  check_rejected("a.npy", make_npy_header("<f4") + encode_ids(4), "has dtype '<f4'");
  check_rejected("a.npy", make_npy_header("|u1", "(2, 3)", 1, "True"), "Fortran order");
  check_rejected("a.npy", make_npy_header("|i1", "(1,)") + '\xff', "token -1 at position 0");
  check_rejected("a.npy", make_npy_header("<u8", "(1,)") + to_bytes<std::uint64_t>({1ULL << 32U}),
                 "token 4294967296 at position 0");
  check_rejected("a.npy", make_npy_header("|u1", "(4294967296, 4294967296)"), "corrupt");
  const std::string file = make_npy_header("|u1") + encode_ids(1);
  for (std::size_t size = 0; size < file.size(); ++size) {
    check_rejected("a.npy", file.substr(0, size), "a.npy: ");
  }
}

TEST_CASE("a binary file is not trained on as text") {
  const auto check_rejected = [](const std::string& content, const std::string& cause) {
    TinyRun run;
    run.command.files = {run.temp.write("data", content + std::string(64, 'a'))};
    run.check_fails("data: " + cause);
  };
  check_rejected("\x1f\x8b\x08", "is compressed with gzip");
  check_rejected("\xfd\x37zXZ", "is compressed with xz");
  check_rejected("\x28\xb5\x2f\xfd", "is compressed with zstd");
  check_rejected("BZh91AY&SY", "is compressed with bzip2");
  check_rejected("PK\x03\x04", "is a zip archive");
  check_rejected(lfs_pointer, "is a Git LFS pointer");
  check_rejected(make_npy_header("|u1"), "is a NumPy array");
  check_rejected(encode_ids(2), "is not UTF-8 text");
}

TEST_CASE("a text is read in blocks that end with a line, and may have a stray NUL") {
  TempDirectory temp;
  const std::string line = std::string(700'000, 'a') + '\0' + '\n';
  std::vector<std::string> blocks;
  for_each_text_block(temp.write("text", '\0' + line + line + "end"),
                      [&](std::string_view block) { blocks.emplace_back(block); });
  CHECK((blocks == std::vector{'\0' + line, line + "end"}));
}

TEST_CASE("token ids train and validate as the text that they encode") {
  TinyRun text_run;
  text_run.command.validation_file = text_run.command.files[0];
  text_run.train();

  const std::string text = read_file(text_run.command.validation_file);
  TinyRun id_run;
  id_run.command.validation_file =
      id_run.temp.write("ids.BIN", to_bytes(std::vector<std::uint16_t>(text.begin(), text.end())));
  id_run.command.files = {id_run.command.validation_file};
  id_run.train();
  CHECK(id_run.read_output("log.csv") == text_run.read_output("log.csv"));
}

TEST_CASE("a token file that changes while it is in use is an error") {
  TempDirectory temp;
  const std::filesystem::path path = temp.write("ids.bin", encode_ids(2));
  const TokenFile file(path, 256);
  std::vector<Token> tokens(2);
  check_error([&] { file.read(5, tokens); }, "has 6 tokens, too few to read 2 from index 5");
  std::filesystem::last_write_time(path,
                                   std::filesystem::last_write_time(path) + std::chrono::hours(1));
  check_error([&] { file.read(0, tokens); }, "ids.bin: was modified while it was in use");
}

}  // namespace
}  // namespace msgla::test
