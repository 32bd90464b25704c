// Parses JSON documents, within the bounds of limits.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <ios>
#include <iterator>
#include <sstream>
#include <streambuf>
#include <string>
#include <string_view>
#include <utility>

#include "msgla/core/error.hpp"
#include "msgla/io/input_file.hpp"
#include "msgla/io/json_field.hpp"
#include "msgla/io/limits.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// The level at which an object's keys name tensors. The root is level 1.
struct TensorLevel {
  std::size_t depth = 0;
};

/// A SAX pass that checks the syntax and the limits, and stores no value.
class JsonValidator final : public Json::json_sax_t {
 public:
  JsonValidator(std::string_view file, TensorLevel level)
      : file_(file), tensor_depth_(level.depth) {}

  bool null() override { return count_value(); }
  bool boolean(bool /*value*/) override { return count_value(); }
  bool number_integer(number_integer_t /*value*/) override { return count_value(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count_value(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
    return count_value();
  }
  bool string(string_t& /*value*/) override { return count_value(); }
  bool binary(binary_t& /*value*/) override { return count_value(); }
  bool start_object(std::size_t /*size*/) override { return enter_container(); }
  bool start_array(std::size_t /*size*/) override { return enter_container(); }
  bool end_object() override { return exit_container(); }
  bool end_array() override { return exit_container(); }

  bool key(string_t& name) override {
    if (depth_ == tensor_depth_ && name != "__metadata__") {
      check_tensor_count(file_, ++tensor_count_);
    }
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();  // "[json.exception.ID] CAUSE"
    fail(file_, ": is not valid JSON:", message.substr(message.find(']') + 1));
  }

 private:
  bool count_value() {
    if (++value_count_ > max_json_value_count) {
      fail(file_, ": has more than ", max_json_value_count, " values");
    }
    return true;
  }

  bool enter_container() {
    if (++depth_ > max_json_depth) fail(file_, ": nests more than ", max_json_depth, " levels");
    if (depth_ == tensor_depth_) tensor_count_ = 0;
    return count_value();
  }

  bool exit_container() {
    --depth_;
    return true;
  }

  std::string_view file_;
  std::size_t tensor_depth_;
  std::size_t value_count_ = 0;
  std::size_t depth_ = 0;
  std::size_t tensor_count_ = 0;
};

class JsonDocument {
 public:
  /// `name` identifies the source of `text` in errors.
  JsonDocument(std::string name, const std::string& text) : name_(std::move(name)) {
    std::stringbuf buffer(text, std::ios::in);
    parse(buffer, 0, text.size(), {});
  }

  /// Parses `length` bytes of `file` from `offset` on.
  JsonDocument(std::string name, InputFile& file, std::uint64_t offset, std::uint64_t length,
               TensorLevel level)
      : name_(std::move(name)) {
    parse(file.get_buffer(), offset, length, level);
  }

  explicit JsonDocument(const std::filesystem::path& path, TensorLevel level = {})
      : name_(path.string()) {
    InputFile file(path);
    reject_lfs_pointer(file);
    reject_utf16(name_, file.read_prefix());
    parse(file.get_buffer(), 0, file.size(), level);
  }

  [[nodiscard]] JsonField get_root() const& { return {&root_, name_, ""}; }
  [[nodiscard]] JsonField get_root() const&& = delete;

 private:
  /// Iterates over the next `remaining_size` bytes of a stream buffer.
  struct InputIterator : std::iterator_traits<std::istreambuf_iterator<char>> {
    std::streambuf* buffer;
    std::uint64_t remaining_size;
    std::string_view file;
    std::size_t control_count = 0;  // since the last string or number

    char operator*() const { return static_cast<char>(buffer->sgetc()); }
    bool operator==(const InputIterator& other) const {
      return remaining_size == other.remaining_size;
    }
    void operator++() {
      const int byte = buffer->sbumpc();
      --remaining_size;
      if (byte == '"' || (byte >= '0' && byte <= '9')) control_count = 0;
      if (byte < ' ' && ++control_count > max_json_control_characters) {
        fail(file, ": has more than ", max_json_control_characters,
             " line breaks and tabs between two values");
      }
    }
  };

  /// Both passes read the buffer, so a text that exceeds a limit is never held in memory.
  void parse(std::streambuf& buffer, std::uint64_t offset, std::uint64_t length,
             TensorLevel level) {
    if (length > max_json_bytes) {
      fail(name_, ": has ", length, " bytes, over the limit of ", max_json_bytes);
    }
    const auto make_begin = [&] {
      buffer.pubseekpos(static_cast<std::streamoff>(offset), std::ios::in);
      return InputIterator{{}, &buffer, length, name_};
    };
    JsonValidator validator(name_, level);
    Json::sax_parse(make_begin(), InputIterator{}, &validator);
    root_ = Json::parse(make_begin(), InputIterator{});
  }

  std::string name_;
  Json root_;
};

/// Parses a string literal of the library. Json::parse would instantiate a second parser for it.
inline Json parse_json_literal(const char* text) {
  const JsonDocument document("a JSON literal", text);
  return document.get_root().get_json();
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
