#include "msgla/io/safetensors.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "io/errors.hpp"
#include "io/files.hpp"
#include "support/data.hpp"

namespace msgla::test {
namespace {

void check_rejected(const std::string& content, const std::string& message) {
  TempDirectory directory;
  check_error([&] { return SafeTensors(directory.write("a.safetensors", content)); }, message);
}

/// A file with one tensor, `t`, and 8 bytes of data.
std::string make_file_with_entry(const std::string& entry) {
  return make_safetensors_file(R"({"t": )" + entry + "}", "12345678");
}

double decode_f16(int bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  const double sign = bits >= 0x8000 ? -1 : 1;
  if (exponent == 31) return fraction == 0 ? sign * HUGE_VAL : std::nan("");
  return sign *
         (exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25));
}

TEST_CASE("safetensors: every type reads exactly behind a header of odd length") {
  TempDirectory directory;
  const SafeTensors file(directory.write(
      "a.safetensors",
      make_safetensors_file({{"bf16", {"BF16", {2}, to_bytes<std::uint16_t>({0x3fc0, 0xc120})}},
                             {"empty", {"F32", {0, 3}, ""}},
                             {"f32", {"F32", {1, 2}, to_bytes<float>({0.1F, -7})}},
                             {"i32", {"I32", {}, to_bytes<std::int32_t>({-5})}},
                             {"u8", {"U8", {3}, "\x01\x02\xff"}}})));

  CHECK(file.names() == std::vector<std::string>{"bf16", "empty", "f32", "i32", "u8"});
  CHECK(file.contains("f32"));
  CHECK_FALSE(file.contains("__metadata__"));
  CHECK(file.shape("f32") == std::vector{1, 2});
  CHECK(file.dtype("bf16") == "BF16");
  CHECK(file.read<float>("bf16") == std::vector{1.5F, -10.0F});
  CHECK(file.read<float>("empty").empty());
  CHECK(file.read<float>("f32") == std::vector{0.1F, -7.0F});
  CHECK(file.read<std::int32_t>("i32") == std::vector<std::int32_t>{-5});
  CHECK(file.read<std::uint8_t>("u8") == std::vector<std::uint8_t>{1, 2, 255});

  check_error([&] { return file.shape("other"); }, "tensor other is missing");
  check_error([&] { return file.read<float>("u8"); }, "tensor u8 is U8, not F32, F16 or BF16");
  check_error([&] { return file.read<std::int32_t>("f32"); }, "tensor f32 is F32, not I32");
  std::vector<float> pair(2);
  check_error([&] { file.read_into<float>("f32", pair, 1); }, "has 2 elements, too few");
}

TEST_CASE("safetensors: all F16 values are exact, from any offset in a long tensor") {
  constexpr int element_count = 150'001;
  constexpr std::size_t first = 7;
  std::vector<std::uint16_t> bits(element_count);
  std::iota(bits.begin(), bits.end(), std::uint16_t{0});
  TempDirectory directory;
  const SafeTensors file(directory.write(
      "a.safetensors", make_safetensors_file({{"t", {"F16", {element_count}, to_bytes(bits)}}})));

  std::vector<float> values(element_count - first);
  file.read_into<float>("t", values, first);
  int mismatch_count = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double expected = decode_f16(bits[first + i]);
    const bool is_equal =
        values[i] == expected && std::signbit(values[i]) == std::signbit(expected);
    if (std::isnan(expected) ? !std::isnan(values[i]) : !is_equal) ++mismatch_count;
  }
  CHECK(mismatch_count == 0);
}

TEST_CASE("safetensors: entries come in any order") {
  const std::string header = R"({"a": {"dtype": "U8", "shape": [1], "data_offsets": [1, 2]},
                                 "b": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}})";
  TempDirectory directory;
  const SafeTensors file(
      directory.write("a.safetensors", make_safetensors_file(header, "\x05\x06")));
  CHECK(file.read<std::uint8_t>("a") == std::vector<std::uint8_t>{6});
}

TEST_CASE("safetensors: a file truncated at any byte is reported as such") {
  const std::string content = make_safetensors_file({{"t", {"F32", {2}, to_bytes<float>({1, 2})}}});
  for (std::size_t size = 0; size < content.size(); ++size) {
    check_rejected(content.substr(0, size), "is truncated");
  }

  TempDirectory directory;
  const SafeTensors file(directory.write("a.safetensors", content));
  std::filesystem::resize_file(file.path(), content.size() - 1);
  check_error([&] { return file.read<float>("t"); }, "is truncated");
}

TEST_CASE("safetensors: other file formats are identified") {
  check_rejected(lfs_pointer, "is a Git LFS pointer");
  check_rejected(std::string("PK\3\4\0\0\x08\x08\0\0\0\0", 12), "is a PyTorch pickle");
  check_rejected("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "is a PyTorch pickle");
  check_rejected("<!DOCTYPE html>", "is not a safetensors file");

  TempDirectory directory;
  check_error([&] { return SafeTensors(directory.path() / "absent"); }, "absent: cannot be read");
  check_error([&] { return SafeTensors(directory.path()); }, "cannot be read");
}

TEST_CASE("safetensors: a header length that looks like a pickle's start is no pickle") {
  std::string header = "{}";
  header.resize(0x0280, ' ');
  TempDirectory directory;
  CHECK(SafeTensors(directory.write("a.safetensors", make_safetensors_file(header, "")))
            .names()
            .empty());
}

TEST_CASE("safetensors: an invalid header is rejected with its cause") {
  check_rejected(make_safetensors_file("{\"t\":", ""), "is not valid JSON");
  check_rejected(make_safetensors_file("[]", ""), "the content is [], but it must be an object");
  check_rejected(make_file_with_entry(R"({"shape": [8], "data_offsets": [0, 8]})"),
                 "t.dtype is missing");
  check_rejected(make_file_with_entry(R"({"dtype": "Q4", "shape": [8], "data_offsets": [0, 8]})"),
                 R"(t.dtype is "Q4")");
  check_rejected(make_file_with_entry(R"({"dtype": "U8", "shape": [-8], "data_offsets": [0, 8]})"),
                 "t.shape[0] is -8");
  check_rejected(make_file_with_entry(R"({"dtype": "U8", "shape": [8], "data_offsets": [8]})"),
                 "a start and an end");
  check_rejected(make_file_with_entry(R"({"dtype": "F32", "shape": [3], "data_offsets": [0, 8]})"),
                 "F32 [3] takes 12 bytes");
  check_rejected(
      make_file_with_entry(
          R"({"dtype": "U8", "shape": [65536, 65536, 65536, 65536], "data_offsets": [0, 0]})"),
      "its size in bytes overflows");
}

TEST_CASE("safetensors: the tensors must cover the data exactly") {
  check_rejected(make_file_with_entry(R"({"dtype": "U8", "shape": [4], "data_offsets": [4, 8]})"),
                 "has a gap before tensor t");
  check_rejected(make_file_with_entry(R"({"dtype": "U8", "shape": [5], "data_offsets": [0, 5]})"),
                 "has 3 bytes after its last tensor");
  check_rejected(make_file_with_entry(R"({"dtype": "U8", "shape": [8], "data_offsets": [0, 8]},
                         "u": {"dtype": "U8", "shape": [4], "data_offsets": [4, 8]})"),
                 "tensor u overlaps");
}

TEST_CASE("safetensors: limits") {
  check_rejected(to_bytes<std::uint64_t>({100'000'001}) + "{}", "over the limit of 100000000");
  check_rejected(make_file_with_entry(std::string(100'000, '[')), "nests more than 64 levels");

  std::string zeros = "[";
  for (int i = 0; i < 4'000'000; ++i) zeros += "0,";
  check_rejected(make_file_with_entry(zeros + "0]"), "has more than 4000000 values");

  const std::string breaks(1'000'000, '\n');
  check_rejected(make_file_with_entry("[" + breaks + "true,\t0]"),
                 "more than 1000000 line breaks and tabs");
  check_rejected(make_file_with_entry("[" + breaks + "0," + breaks + R"("",)" + breaks + "x"),
                 "is not valid JSON");

  // These headers never end, so only a reader that stops at the limit names it.
  const std::string header_at_limit =
      R"({"__metadata__": {"a": "b"},)" + make_numbered_members(100'000);
  check_rejected(make_safetensors_file(header_at_limit, ""), "is not valid JSON");
  check_rejected(make_safetensors_file(header_at_limit + R"("t":)", ""),
                 "has more than 100000 tensors");
}

TEST_CASE("safetensors: a long name does not push the cause out of the message") {
  check_rejected(make_safetensors_file(R"({")" + std::string(5000, 'n') + R"(": {}})", ""),
                 "n.dtype is missing");
}

TEST_SUITE("reference") {
  TEST_CASE("safetensors: reads a file that Python wrote") {
    const SafeTensors file(get_data_directory() / "models/bpe-s124/expected.safetensors");
    CHECK(file.shape("last_logits") == std::vector{4, 32000});
    CHECK(file.read<std::int32_t>("tokens").front() == 1);
    const std::vector<float> losses = file.read<float>("nll");
    CHECK(std::accumulate(losses.begin(), losses.end(), 0.0) / 2048 == doctest::Approx(4.732555));
  }
}

}  // namespace
}  // namespace msgla::test
