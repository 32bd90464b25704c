// Packed directories: weights saved in the CPU backend's layout, and memory-mapped without a copy.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "msgla/core/config.hpp"
#include "msgla/io/config_check.hpp"
#include "msgla/io/model_directory.hpp"
#include "msgla/io/packed_file.hpp"
#include "msgla/layer/weights.hpp"
#include "msgla/model/layout.hpp"

namespace msgla::inline MSGLA_ABI {

/// Cpu, CpuBf16, CpuBf16Dot, CpuInt8 or CpuInt4.
template <class B>
concept CpuBackend = std::same_as<B, BasicCpu<B::Matrix::format>>;

/// Whether `save_packed` wrote `directory`.
[[nodiscard]] inline bool is_packed(const std::filesystem::path& directory) {
  const std::filesystem::path file = directory / detail::io::packed_file_name;
  return detail::io::is_present(file) && detail::io::is_packed(SafeTensors(file));
}

/// The memory-mapped weights of a packed directory. Copies share the mapping. Weights of an earlier
/// version are migrated to the heap instead, if their layout differs.
template <AnyConfig C, CpuBackend B = Cpu>
class MappedWeights {
 public:
  /// Fails unless `directory` has the config C, the format of B, and a valid checksum.
  explicit MappedWeights(const std::filesystem::path& directory) {
    detail::io::check_config_file<C>(directory);
    file_ = detail::io::map_packed<typename B::Matrix>(directory / detail::io::packed_file_name,
                                                       detail::list_weight_entries<C, B>(),
                                                       WeightsView<C, B>::bytes);
  }

  operator WeightsView<C, B>() const& {
    if (!file_.data) detail::fail("these weights have been moved from");
    return {file_.data.get(), file_.fingerprint};
  }

  /// A view of a temporary would dangle.
  operator WeightsView<C, B>() const&& = delete;

  [[nodiscard]] std::uint64_t get_fingerprint() const {
    return WeightsView<C, B>(*this).get_fingerprint();
  }

 private:
  detail::io::MappedFile file_;
};

/// Fails if `save_packed` could not create `output_directory`. It creates only its parents.
inline void check_output_directory(const std::filesystem::path& output_directory) {
  const detail::io::StagedDirectory discarded(output_directory);
}

/// Creates `output_directory` atomically, from `weights` and from the config and tokenizer in
/// `source_directory`. `output_directory` must be absent or empty.
template <AnyConfig C, CpuBackend B>
void save_packed(const Weights<C, B>& weights, const std::filesystem::path& source_directory,
                 const std::filesystem::path& output_directory) {
  namespace io = detail::io;
  io::check_config_file<C>(source_directory);
  const io::StagedDirectory directory(output_directory);
  io::copy_metadata_files(source_directory, directory.get_staging_path());
  const WeightsView<C, B> view = weights;
  const std::span data(view.data, Weights<C, B>::bytes);
  const std::string header = io::make_packed_header(
      B::Matrix::format, detail::list_weight_entries<C, B>(), data, view.checkpoint_fingerprint);
  io::replace_file(directory.get_staging_path() / io::packed_file_name, [&](const io::File& file) {
    file.write(std::as_bytes(std::span(header)));
    file.write(data);
  });
  directory.commit();
}

}  // namespace msgla::inline MSGLA_ABI
