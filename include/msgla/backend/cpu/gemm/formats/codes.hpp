// The codes of the formats int8 and int4. A weight is its group's scale times its code's level.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "msgla/backend/cpu/simd/words.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

inline constexpr int max_level = 127;

/// A smaller magnitude counts as zero, so that dividing by a group's largest one cannot overflow.
inline constexpr float min_magnitude = 1e-30F;

/// Adding this to a small float leaves the nearest integer in the low bits of the sum.
inline constexpr float rounding_constant = 0x1.8p23F;

/// Its low 16 bits are a * b, rounded to an integer.
MSGLA_INLINE Word round_product(float a, float b) {
  return std::bit_cast<Word>(a * b + rounding_constant);
}

/// A code is its level, in two's complement.
struct Int8Codes {
  static constexpr int bit_count = 8;
  static constexpr int group_size = 64;

  /// Candidate levels for a group's largest weight. With 8 bits, one candidate suffices.
  static constexpr std::array<float, 1> max_candidates{max_level};

  static Floats round_to_level(Floats value) {
    return round(max(min(value, max_level), -max_level));
  }

  static constexpr Word encode(int level) { return static_cast<std::uint8_t>(level); }
  static constexpr int decode(Word code) { return static_cast<std::int8_t>(code); }
};

/// Sixteen levels, closer together near 0, where most weights lie. They are what Lloyd's algorithm
/// gives for normally distributed groups under the search in quantize.hpp, with one fixed at 0.
struct Int4Codes {
  static constexpr int bit_count = 4;
  static constexpr int group_size = 32;
  static constexpr std::array<int, 16> levels{-127, -99, -78, -62, -47, -34, -22, -11,
                                              0,    11,  23,  35,  48,  64,  82,  106};
  static constexpr std::array<float, 12> max_candidates{-127, -145, -139, -133, -121, -115,
                                                        -108, -100, 96,   104,  112,  120};

  static Floats round_to_level(Floats value) {
    Floats level = static_cast<float>(levels[0]);
    MSGLA_UNROLL
    for (std::size_t i = 1; i < levels.size(); ++i) {
      const float midpoint = static_cast<float>(levels[i - 1] + levels[i]) / 2;
      level = select_if_at_least(value, midpoint, static_cast<float>(levels[i]), level);
    }
    return level;
  }

  static constexpr Word encode(int level) { return codes[static_cast<Word>(level + max_level)]; }
  static constexpr int decode(Word code) { return levels[code]; }

 private:
  static constexpr auto codes = [] {
    std::array<std::uint8_t, 2 * max_level + 1> table{};
    std::uint8_t code = 0;
    for (const int level : levels) table[static_cast<Word>(level + max_level)] = code++;
    return table;
  }();
};

template <class Codes>
inline constexpr int codes_per_byte = 8 / Codes::bit_count;

template <class Codes>
inline constexpr int codes_per_word = 4 * codes_per_byte<Codes>;

/// The bit offset of input k's code in its word. Four consecutive inputs occupy the same part of a
/// word's four bytes.
template <class Codes>
constexpr unsigned get_code_shift(int k) {
  return static_cast<unsigned>(k % 4 * 8 + k % codes_per_word<Codes> / 4 * Codes::bit_count);
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
