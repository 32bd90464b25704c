// Saves and resumes training runs. docs/formats.md defines training.safetensors.
#pragma once

#include <concepts>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "msgla/core/error.hpp"
#include "msgla/io/file_transaction.hpp"
#include "msgla/io/finite_tensor.hpp"
#include "msgla/io/json.hpp"
#include "msgla/io/load.hpp"
#include "msgla/io/safetensors.hpp"
#include "msgla/io/save.hpp"

namespace msgla::inline MSGLA_ABI {

/// The values that determine a run's result, by name. They are stored as metadata.
using TrainingSettings = std::map<std::string, std::string>;

namespace detail::io {

/// AdamState.
template <class S>
concept OptimizerState = Savable<decltype(S::first_moments)> && requires(S state) {
  state.second_moments;
  { state.step_count } -> std::convertible_to<int>;
  { state.update_count } -> std::convertible_to<int>;
};

}  // namespace detail::io

/// Reads the training.safetensors of a directory.
class TrainingCheckpoint {
 public:
  static constexpr const char* file_name = "training.safetensors";
  static constexpr const char* version = "1";

  /// Fails if one of `settings` was saved with another value. One that was not saved is accepted.
  explicit TrainingCheckpoint(const std::filesystem::path& directory,
                              const TrainingSettings& settings = {})
      : file_(directory / file_name) {
    if (file_.metadata("version") != version) {
      reject("has version `", file_.metadata("version"), "`, but this release reads version ",
             version);
    }
    for (const auto& [name, value] : settings) {
      const std::string_view saved_value = get_setting(name);
      if (saved_value.empty() || saved_value == value) continue;
      reject("was trained with ", name, " ", saved_value, ", not ", value);
    }
  }

  /// Empty if the setting was not saved.
  [[nodiscard]] std::string_view get_setting(std::string_view name) const {
    return file_.metadata(name);
  }

  /// False if `CheckpointWriter::save_without_model` wrote the file.
  [[nodiscard]] bool includes_model() const { return file_.metadata("includes_model") != "false"; }

  /// P is `Parameters<C, B>`.
  template <detail::io::Loadable P>
  [[nodiscard]] P load_parameters() const {
    check_saved_config<typename P::Config>();
    return load_group<P>("values/");
  }

  /// S is `AdamState<C, B>`.
  template <detail::io::OptimizerState S>
  [[nodiscard]] S load_optimizer_state() const {
    using Moments = decltype(S::first_moments);
    const int step_count = read_count("steps");
    const int update_count = read_count("updates");
    return {load_group<Moments>("means/"), load_group<Moments>("squares/"), step_count,
            update_count};
  }

 private:
  /// Configs that differ in their scales or options may have equal tensor shapes.
  template <AnyConfig C>
  void check_saved_config() const {
    namespace io = detail::io;
    const std::filesystem::path directory = file_.path().parent_path();
    if (const std::string_view json = file_.metadata("config"); !json.empty()) {
      const io::JsonDocument config(file_.path().string(), std::string(json));
      io::check_config(config.get_root(), C::layer, io::get_model_spec<C>());
    } else if (io::is_present(directory / "config.json")) {
      io::check_config_file<C>(directory);
    }
  }

  template <class T>
  [[nodiscard]] T load_group(const std::string& prefix) const {
    return T([&](const TensorInfo& tensor, std::span<float> values) {
      const TensorInfo stored{prefix + tensor.name, file_.shape(prefix + tensor.name)};
      if (stored.shape != tensor.shape) {
        reject("tensor ", stored.name, " has shape ", detail::io::format_shape(stored.shape),
               ", but the compiled config needs ", detail::io::format_shape(tensor.shape));
      }
      file_.read_into(stored.name, values);
      detail::io::check_finite(stored, values, file_.path().string());
    });
  }

  [[nodiscard]] int read_count(const std::string& key) const {
    const std::string path = file_.path().string();
    const detail::io::JsonDocument number(path + ": " + key, std::string(file_.metadata(key)));
    return JsonField(&number.get_root().get_json(), path, key).get_int(0, 1'000'000'000);
  }

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... cause) const {
    detail::fail(file_.path().string(), ": ", cause...);
  }

  SafeTensors file_;
};

/// Saves a run's model and its training.safetensors. It locks `output_directory` while it lives.
/// A save that fails to write, or whose values are not finite, changes no file.
template <AnyConfig C>
class CheckpointWriter {
 public:
  /// Reads the config and tokenizer of `source_directory`, which may be `output_directory`.
  CheckpointWriter(const std::filesystem::path& source_directory,
                   std::filesystem::path output_directory, Existing existing = Existing::reject)
      : model_writer_(source_directory),
        directory_(std::move(output_directory)),
        is_new_directory_(create_directory(directory_)),
        lock_(directory_) {
    if (existing == Existing::reject) {
      detail::io::check_absent_or_empty(directory_, directory_.string());
    }
  }

  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;

  /// Removes a directory that it created, if that is still empty.
  ~CheckpointWriter() {
    if (is_new_directory_) detail::io::remove_empty_directory(directory_);
  }

  /// training.safetensors is replaced first. It holds the weights too, so after a crash between
  /// two files the run resumes from this save.
  template <detail::io::Savable T, detail::io::OptimizerState S>
  void save(const T& values, const S& optimizer_state,
            const TrainingSettings& settings = {}) const {
    detail::io::FileTransaction transaction;
    stage_training_file(transaction, values, optimizer_state, settings, /*includes_model=*/true);
    model_writer_.stage(transaction, values, directory_);
    transaction.commit();
  }

  /// Replaces only training.safetensors: the run can resume, and the directory keeps its model.
  template <detail::io::Savable T, detail::io::OptimizerState S>
  void save_without_model(const T& values, const S& optimizer_state,
                          const TrainingSettings& settings = {}) const {
    detail::io::FileTransaction transaction;
    stage_training_file(transaction, values, optimizer_state, settings, /*includes_model=*/false);
    transaction.commit();
  }

  /// Writes and discards a save, to detect a full disk before any training is spent.
  template <detail::io::Savable T, detail::io::OptimizerState S>
  void check_disk_space(const T& values, const S& optimizer_state) const {
    detail::io::FileTransaction transaction;
    stage_training_file(transaction, values, optimizer_state, {}, /*includes_model=*/true);
    model_writer_.stage(transaction, values, directory_);
  }

 private:
  /// Returns false if it existed.
  static bool create_directory(const std::filesystem::path& directory) {
    std::error_code error;
    const bool is_new = std::filesystem::create_directories(directory, error);
    if (error) detail::fail(directory.string(), ": cannot be created: ", error.message());
    return is_new;
  }

  template <detail::io::Savable T, detail::io::OptimizerState S>
  void stage_training_file(detail::io::FileTransaction& transaction, const T& values,
                           const S& optimizer_state, const TrainingSettings& settings,
                           bool includes_model) const {
    static_assert(std::same_as<typename T::Config, C>, "msgla: the tensors have another config");
    TrainingSettings metadata{{"version", TrainingCheckpoint::version},
                              {"steps", std::to_string(optimizer_state.step_count)},
                              {"updates", std::to_string(optimizer_state.update_count)},
                              {"config", model_writer_.get_config_json()},
                              {"includes_model", includes_model ? "true" : "false"}};
    for (const auto& setting : settings) {
      if (metadata.insert(setting).second) continue;
      detail::fail("CheckpointWriter: the setting name `", setting.first, "` is reserved");
    }
    const auto add_prefix = [](const char* prefix) {
      return [prefix](const std::string& name) { return prefix + name; };
    };
    detail::io::stage_tensors<T>(transaction, directory_ / TrainingCheckpoint::file_name,
                                 {{values, add_prefix("values/")},
                                  {optimizer_state.first_moments, add_prefix("means/")},
                                  {optimizer_state.second_moments, add_prefix("squares/")}},
                                 metadata);
  }

  detail::io::ModelWriter<C> model_writer_;
  std::filesystem::path directory_;
  bool is_new_directory_;
  detail::io::DirectoryLock lock_;
};

}  // namespace msgla::inline MSGLA_ABI
