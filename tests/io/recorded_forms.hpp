// Forms of tokenizer.json with the results of Python's tokenizers, from the record_*.py scripts.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "msgla/io/tokenizer.hpp"

namespace msgla::test {

/// With an empty config.json.
inline Tokenizer load_tokenizer_json(const Json& file) {
  TempDirectory directory;
  directory.write("config.json", "{}");
  directory.write("tokenizer.json", file.dump());
  return Tokenizer(directory.path());
}

class RecordedForms {
 public:
  explicit RecordedForms(const char* file_name) {
    const auto path = std::filesystem::path(__FILE__).replace_filename(file_name);
    const detail::io::JsonDocument document(path);
    recorded_ = document.get_root().get_json();
  }

  /// The tokenizer.json of the form `name`.
  [[nodiscard]] Json make_file(const std::string& name) const {
    const Json& forms = recorded_["forms"];
    const auto form = std::ranges::find_if(forms, [&](auto& item) { return item["name"] == name; });
    REQUIRE((form != forms.end()));
    Json file = recorded_["base"];
    file.update((*form)["members"]);
    return file;
  }

  void check_all() const {
    const Json& texts = recorded_["texts"];
    REQUIRE_FALSE(recorded_["forms"].empty());
    for (const Json& form : recorded_["forms"]) {
      const Tokenizer tokenizer = load_tokenizer_json(make_file(form["name"]));
      for (std::size_t i = 0; i < texts.size(); ++i) {
        INFO(form["name"].dump(), " on ", texts[i].dump());
        const std::vector<Token> tokens = tokenizer.encode(texts[i].get<std::string>());
        CHECK(Json(tokens).dump() == form["ids"][i].dump());
        CHECK(tokenizer.decode(tokens) == form["decoded"][i].get<std::string>());
      }
    }
  }

 private:
  Json recorded_;
};

}  // namespace msgla::test
