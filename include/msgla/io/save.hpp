// Saves trained tensors as a Hugging Face directory.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "msgla/io/checkpoint.hpp"
#include "msgla/io/config_check.hpp"
#include "msgla/io/directory.hpp"
#include "msgla/io/file_transaction.hpp"
#include "msgla/io/finite_tensor.hpp"
#include "msgla/io/model_directory.hpp"
#include "msgla/io/safetensors_header.hpp"

namespace msgla::inline MSGLA_ABI {

/// What a save does if its output directory has files.
enum class Existing { reject, replace };

namespace detail::io {

/// Visits the values of each of its tensors, as Tensors does.
template <class T>
concept Savable =
    AnyConfig<typename T::Config> &&
    requires(const T& tensors, void (*visit)(const TensorInfo&, std::span<const float>)) {
      T::tensors();
      tensors.for_each(visit);
    };

/// Tensors for a file. `get_stored_name` returns each one's name in it, or nothing to omit it.
template <Savable T>
struct TensorGroup {
  const T& tensors;
  std::function<std::optional<std::string>(const std::string&)> get_stored_name;
};

/// Adds a safetensors file of F32 tensors to `transaction`, and fails if a value is not finite.
template <Savable T>
void stage_tensors(FileTransaction& transaction, const std::filesystem::path& path,
                   const std::vector<TensorGroup<T>>& groups,
                   const std::map<std::string, std::string>& metadata) {
  Json header{{"__metadata__", metadata}};
  std::size_t bytes = 0;
  for (const TensorGroup<T>& group : groups) {
    for (const TensorInfo& tensor : T::tensors()) {
      const std::optional<std::string> name = group.get_stored_name(tensor.name);
      if (!name) continue;
      const std::size_t first = std::exchange(bytes, bytes + sizeof(float) * tensor.size());
      header[*name] = {{"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {first, bytes}}};
    }
  }
  const std::string prefix = serialize_header(header);
  const std::string error_prefix = path.string() + ": was not saved";
  transaction.write(path, [&](const File& file) {
    file.write(std::as_bytes(std::span<const char>(prefix)));
    for (const TensorGroup<T>& group : groups) {
      group.tensors.for_each([&](const TensorInfo& tensor, std::span<const float> values) {
        if (!group.get_stored_name(tensor.name)) return;
        check_finite(tensor, values, error_prefix);
        file.write(std::as_bytes(values));
      });
    }
  });
}

/// Writes model directories with the config and tokenizer that `source_directory` had at
/// construction.
template <AnyConfig C>
class ModelWriter {
 public:
  explicit ModelWriter(const std::filesystem::path& source_directory) {
    const JsonDocument config(source_directory / config_name);
    check_config(config.get_root(), C::layer, get_model_spec<C>());
    is_plain_gla_ = is_plain_gla(config.get_root());
    has_fused_norm_ =
        C::layer.has_output_gate && read_config_key(config.get_root(), "fuse_norm").get<bool>();
    config_json_ = config.get_root().get_json().dump();
    metadata_files_ = read_metadata_files(source_directory);
  }

  [[nodiscard]] const std::string& get_config_json() const { return config_json_; }

  /// If the config or the tokenizer changes, config.json is removed first and written last. A
  /// crash during the commit then cannot leave a loadable mixture of two models.
  template <Savable T>
  void stage(FileTransaction& transaction, const T& tensors,
             const std::filesystem::path& directory) const {
    const bool has_metadata_changed = read_metadata_files(directory) != metadata_files_;
    if (has_metadata_changed) transaction.remove(directory / config_name);

    const auto get_stored_name = [this](const std::string& name) {
      return get_checkpoint_name(has_fused_norm_ ? name : rename_to_unfused_norm(name),
                                 is_plain_gla_);
    };
    stage_tensors<T>(transaction, directory / "model.safetensors", {{tensors, get_stored_name}},
                     {{"format", "pt"}});
    transaction.remove(directory / "model.safetensors.index.json");
    if (!has_metadata_changed) return;

    for (const std::string_view name : metadata_file_names) {
      if (name != config_name) stage_metadata_file(transaction, directory, name);
    }
    stage_metadata_file(transaction, directory, config_name);
  }

 private:
  static constexpr std::string_view config_name = "config.json";

  void stage_metadata_file(FileTransaction& transaction, const std::filesystem::path& directory,
                           std::string_view name) const {
    if (const auto entry = metadata_files_.find(name); entry != metadata_files_.end()) {
      transaction.write_text(directory / name, entry->second);
    } else {
      transaction.remove(directory / name);
    }
  }

  bool is_plain_gla_ = false;
  bool has_fused_norm_ = false;
  std::string config_json_;
  MetadataFiles metadata_files_;
};

}  // namespace detail::io

/// Writes `output_directory`: the tensors under the names that the paper's code gives them, and the
/// config and tokenizer of `source_directory`. A value that is not finite is an error. A new
/// directory is created atomically. In an existing one, which may be the source, no file is
/// replaced until all are on the disk.
template <detail::io::Savable T>
void save(const T& tensors, const std::filesystem::path& source_directory,
          const std::filesystem::path& output_directory, Existing existing = Existing::reject) {
  namespace io = detail::io;
  const io::ModelWriter<typename T::Config> writer(source_directory);
  const auto write_model = [&](const std::filesystem::path& directory) {
    const io::DirectoryLock lock(directory);
    io::FileTransaction transaction;
    writer.stage(transaction, tensors, directory);
    transaction.commit();
  };
  if (existing == Existing::replace && std::filesystem::is_directory(output_directory)) {
    write_model(output_directory);
  } else {
    const io::StagedDirectory new_directory(output_directory);
    write_model(new_directory.get_staging_path());
    new_directory.commit();
  }
}

}  // namespace msgla::inline MSGLA_ABI
