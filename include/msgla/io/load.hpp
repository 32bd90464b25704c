// load<T>(directory): weights or a tokenizer from a Hugging Face directory.
#pragma once

#include <concepts>
#include <filesystem>
#include <span>
#include <type_traits>
#include <vector>

#include "msgla/core/config.hpp"
#include "msgla/core/tensor.hpp"
#include "msgla/io/checkpoint.hpp"
#include "msgla/io/finite_tensor.hpp"
#include "msgla/io/packed.hpp"
#include "msgla/io/tokenizer.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail::io {

/// An owner of weights that lists its tensors, and is constructed from a TensorSource.
template <class W>
concept Loadable = AnyConfig<typename W::Config> && requires {
  { W::tensors() } -> std::convertible_to<std::vector<TensorInfo>>;
};

template <class W>
W copy_packed(const std::filesystem::path& directory, std::type_identity<W> /*type*/) {
  fail(directory.string(), ": is packed for the CPU backend; others need the original checkpoint");
}

template <AnyConfig C, CpuBackend B>
Weights<C, B> copy_packed(const std::filesystem::path& directory,
                          std::type_identity<Weights<C, B>> /*type*/) {
  const MappedWeights<C, B> mapped(directory);
  return Weights<C, B>(WeightsView<C, B>(mapped));
}

}  // namespace detail::io

/// Validates the config.json of `directory`, then every tensor's name, shape and type, and only
/// then constructs W, such as Weights or Parameters. NaN or infinity in a tensor is an error.
template <detail::io::Loadable W>
[[nodiscard]] W load(const std::filesystem::path& directory) {
  namespace io = detail::io;
  using C = W::Config;
  if (is_packed(directory)) return io::copy_packed(directory, std::type_identity<W>{});
  const io::Checkpoint checkpoint(directory, C::layer, io::get_model_spec<C>(), W::tensors());
  auto source = [&](const TensorInfo& tensor, std::span<float> values) {
    checkpoint.read(tensor, values);
    io::check_finite(tensor, values, directory.string());
  };
  return W(source);
}

/// Reads the tokenizer.json and the EOS ids of `directory`.
template <std::same_as<Tokenizer> T>
[[nodiscard]] T load(const std::filesystem::path& directory) {
  return T(directory);
}

}  // namespace msgla::inline MSGLA_ABI
