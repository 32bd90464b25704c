// The serialized form of a state, which any backend can load. docs/formats.md defines it; any
// change needs a new version. It is independent of the state's layout in memory.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "msgla/core/checksum.hpp"
#include "msgla/layer/states_view.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// One value of a config, under its key in config.json.
struct ConfigWord {
  std::string_view key;
  std::int32_t value = 0;
};

template <AnyConfig C>
constexpr auto make_config_words() {
  constexpr LayerSpec spec = C::layer;
  ModelSpec model;
  if constexpr (AnyModelConfig<C>) model = C::model;
  const auto to_word = [](auto value) { return static_cast<std::int32_t>(value); };
  const auto to_bits = [](double real) {
    return std::bit_cast<std::int32_t>(static_cast<float>(real));
  };
  std::array<ConfigWord, 15 + 2 * C::branch_count> words{
      {{"hidden_size", spec.hidden},
       {"scales", C::branch_count},
       {"expand_k", spec.key_dim},
       {"expand_v", spec.value_dim},
       {"fuse_mode or pool_mode", to_word(spec.fusion) + 2 * to_word(spec.pooling)},
       {"conv_size", spec.conv_tap_count},
       {"feature_map", to_word(spec.feature_map)},
       {"clamp_min", to_bits(spec.clamp_min)},
       {"use_output_gate", to_word(spec.has_output_gate)},
       {"elementwise_affine", to_word(spec.has_norm_weight)},
       {"norm_eps", to_bits(spec.norm_eps)},
       {"num_hidden_layers", model.block_count},
       {"intermediate_size", model.mlp_width},
       {"vocab_size", model.vocab_size},
       {"tie_word_embeddings", to_word(model.has_tied_embeddings)}}};
  auto word = words.end() - 2 * C::branch_count;
  for (const int scale : spec.scales) *word++ = {"scales", scale};
  for (const int head_count : spec.head_counts) *word++ = {"scale_num_heads", head_count};
  return words;
}

/// Calls visit(offset, bytes) for each saved byte range of a state in memory, in the saved order.
template <AnyConfig C, Memory M, class Visit>
constexpr void for_each_saved_range(int version, Visit visit) {
  constexpr LayerSpec spec = C::layer;
  const auto& layout = state_layout<typename C::LayerConfig>;
  visit(0, C::branch_count * sizeof(PoolingCursor));
  for (int layer = 0; layer < C::depth; ++layer) {
    const auto visit_floats = [&](Index first, Index count) {
      visit(cursor_bytes<C> +
                sizeof(float) * to_size(layer * BasicStatesView<C, M>::layer_float_count + first),
            sizeof(float) * to_size(count));
    };
    for (int b = 0; b < C::branch_count; ++b) {
      const auto& branch = layout.branch[b];
      const ProjectionOffsets offsets = compute_projection_offsets<M>(spec, b);
      const Index key_width = Index{offsets.head_count} * spec.key_dim;
      visit_floats(branch.recurrent_state, key_width * spec.value_dim);
      if (spec.scales[to_size(b)] > 1) {
        visit_floats(branch.pending, spec.hidden);
        visit_floats(branch.held, spec.hidden);
      }
      for (Index row = 0; row < spec.conv_tap_count - 1; ++row) {
        const Index first = branch.history + row * offsets.g;
        visit_floats(first + offsets.q, key_width);
        visit_floats(first + offsets.k, key_width);
        visit_floats(first + offsets.v, Index{offsets.head_count} * spec.value_dim);
      }
    }
  }
  if (version == 1 || !AnyLanguageModelConfig<C>) return;
  using Generation = GenerationState<C::hidden>;
  constexpr std::size_t offset = BasicStatesView<C, M>::generation_offset;
  visit(offset + offsetof(Generation, last_residual), sizeof(float) * C::hidden);
  visit(offset + offsetof(Generation, draw_count), sizeof(Generation::draw_count));
  visit(offset + offsetof(Generation, has_token), sizeof(Generation::has_token));
}

/// Returns a copy of `state` in host memory, with its deferred updates applied.
template <AnyConfig C, Memory M>
Buffer<std::byte, HostMemory> copy_with_updates_applied(const std::byte* state) {
  constexpr int DK = C::layer.key_dim;
  constexpr int DV = C::layer.value_dim;
  Buffer<std::byte, HostMemory> copy(BasicStatesView<C, M>::state_bytes);
  M::copy(copy.data(), state, copy.size());
  const BasicStatesView<C, M> view{copy.data(), 1};
  for (int layer = 0; layer < C::depth; ++layer) {
    for (int b = 0; b < C::branch_count; ++b) {
      float* element = view.get_layer_state(layer)[0] + view.layout.branch[b].recurrent_state;
      float* buffers = view.get_layer_state(layer)[0] + view.layout.branch[b].deferred_updates;
      for (int head = 0; head < C::layer.head_counts[b]; ++head) {
        const DeferredUpdates deferred_updates{
            buffers + head * DeferredUpdates::get_float_count(DK, DV), DK, DV};
        for (int i = 0; i < DK * DV; ++i) {
          deferred_updates.apply_to_element(*element++, i / DV, i % DV);
        }
      }
    }
  }
  return copy;
}

template <AnyConfig C>
inline constexpr std::size_t saved_payload_offset = 12 + make_config_words<C>().size() * 4;

/// The size of a saved state. Version 1 has no fingerprint.
template <AnyConfig C, Memory M>
constexpr std::size_t count_saved_bytes(int version) {
  std::size_t total =
      saved_payload_offset<C> + (version == 1 ? 0 : sizeof(std::uint64_t)) + sizeof(Checksum);
  for_each_saved_range<C, M>(version,
                             [&](std::size_t /*offset*/, std::size_t size) { total += size; });
  return total;
}

/// The magic number, the version, the config, the payload, the weights' fingerprint, and a checksum
/// of all those.
template <AnyConfig C, Memory M>
class SavedState {
  static_assert(std::endian::native == std::endian::little,
                "msgla: saved states need a little-endian machine");

  using Word = std::int32_t;
  using Bytes = std::span<const std::byte>;

  static constexpr std::string_view magic = "msgla-st";
  static constexpr Word current_version = 2;
  static constexpr auto config = make_config_words<C>();
  static constexpr std::size_t config_offset = magic.size() + sizeof(Word);
  static constexpr std::size_t payload_offset = saved_payload_offset<C>;
  static constexpr std::size_t version1_bytes = count_saved_bytes<C, M>(1);

 public:
  static constexpr std::size_t bytes = count_saved_bytes<C, M>(current_version);

  static void write(const std::byte* state, std::span<std::byte> saved, std::uint64_t fingerprint) {
    if (saved.size() != bytes) fail("save: saved must have ", bytes, " bytes, got ", saved.size());
    if constexpr (M::defers_state_updates) {
      write_from_host(copy_with_updates_applied<C, M>(state).data(), saved, fingerprint);
    } else {
      write_from_host(state, saved, fingerprint);
    }
  }

  /// Validates all of `saved` before it writes to `state`. Ranges that are not saved become zero.
  static void read(Bytes saved, std::byte* state, std::uint64_t fingerprint) {
    validate(saved, fingerprint, [](const auto&... cause) { fail("the saved state ", cause...); });
    M::zero(state, BasicStatesView<C, M>::state_bytes);
    const std::byte* from = &saved[payload_offset];
    for_each_saved_range<C, M>(read_value<Word>(saved, magic.size()),
                               [&](std::size_t offset, std::size_t size) {
                                 M::copy(state + offset, std::exchange(from, from + size), size);
                               });
  }

  static bool is_readable(Bytes saved, std::uint64_t fingerprint) {
    bool is_valid = true;
    validate(saved, fingerprint, [&](const auto&... /*cause*/) { is_valid = false; });
    return is_valid;
  }

 private:
  static void write_from_host(const std::byte* state, std::span<std::byte> saved,
                              std::uint64_t fingerprint) {
    std::byte* to = saved.data();
    const auto append = [&](const void* from, std::size_t size) {
      std::memcpy(std::exchange(to, to + size), from, size);
    };
    append(magic.data(), magic.size());
    append(&current_version, sizeof current_version);
    for (const ConfigWord& word : config) append(&word.value, sizeof(Word));
    for_each_saved_range<C, M>(current_version, [&](std::size_t offset, std::size_t size) {
      append(state + offset, size);
    });
    append(&fingerprint, sizeof fingerprint);
    append(compute_content_checksum(saved).data(), sizeof(Checksum));
  }

  template <class T>
  static T read_value(Bytes saved, std::size_t offset) {
    T value;
    std::memcpy(&value, &saved[offset], sizeof value);
    return value;
  }

  static Checksum compute_content_checksum(Bytes saved) {
    return compute_checksum<std::uint32_t>(saved.first(saved.size() - sizeof(Checksum)));
  }

  /// Calls reject(parts of the message...) for the first error.
  template <class Reject>
  static void validate(Bytes saved, std::uint64_t fingerprint, Reject reject) {
    if (saved.size() < config_offset + sizeof(Checksum)) {
      return reject("is truncated: it has only ", saved.size(), " bytes");
    }
    if (!std::ranges::equal(saved.first(magic.size()), std::as_bytes(std::span(magic)))) {
      return reject("is invalid: it does not start with `", magic, "`");
    }
    const auto version = read_value<Word>(saved, magic.size());
    if (version < 1 || version > current_version) {
      return reject("has version ", version, ", but this release of msgla reads versions 1 to ",
                    current_version);
    }
    const std::size_t expected_size = version == 1 ? version1_bytes : bytes;
    // Firmware reads `saved_bytes` from its storage, whichever version is there.
    if (saved.size() == bytes) saved = saved.first(expected_size);
    const std::size_t checksum_offset = saved.size() - sizeof(Checksum);
    const bool is_intact =
        read_value<Checksum>(saved, checksum_offset) == compute_content_checksum(saved);
    const std::size_t word_count = (saved.size() - config_offset) / sizeof(Word);
    for (std::size_t i = 0; is_intact && i < std::min(config.size(), word_count); ++i) {
      if (read_value<Word>(saved, config_offset + i * sizeof(Word)) == config[i].value) continue;
      return reject("is of another config: it differs in ", config[i].key);
    }
    if (saved.size() != expected_size) {
      return reject("is truncated or too long: it has ", saved.size(), " bytes, not ",
                    expected_size);
    }
    if (!is_intact) return reject("is corrupt: it does not match its checksum");
    if (version > 1 &&
        read_value<std::uint64_t>(saved, checksum_offset - sizeof fingerprint) != fingerprint) {
      return reject("was produced by other weights: their fingerprint is not ", fingerprint);
    }
    // A plan indexes with these values, and a valid checksum does not bound them.
    for (int b = 0; b < C::branch_count; ++b) {
      const auto [window_offset, token_count] =
          read_value<PoolingCursor>(saved, payload_offset + to_size(b) * sizeof(PoolingCursor));
      if (0 <= token_count && token_count <= window_offset &&
          window_offset < C::layer.scales[to_size(b)]) {
        continue;
      }
      return reject("is corrupt: branch ", b, " has ", token_count, " tokens at window offset ",
                    window_offset);
    }
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
