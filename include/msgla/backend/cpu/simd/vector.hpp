// Vectors of floats on packets, and loops that cover a fixed width with them.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "msgla/backend/cpu/partial_access.hpp"
#include "msgla/backend/cpu/simd/packets.hpp"
#include "msgla/core/integer.hpp"
#include "msgla/core/portability.hpp"

// GCC warns about packets as template arguments.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-attributes"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Floats in the widest register.
inline constexpr int native_lane_count = packets::packet_traits<float>::size;

#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr int vector_register_count = 32;
#elif defined(MSGLA_HAS_HELIUM)
inline constexpr int vector_register_count = 8;
#else
inline constexpr int vector_register_count = 16;
#endif

template <int Value>
using Constant = std::integral_constant<int, Value>;

/// exp of this is finite, and exp of its negation is below the smallest normal float.
inline constexpr float max_exp_argument = 88.0F;

template <class T, int Size>
struct VectorExtension {
  using type [[gnu::vector_size(sizeof(T) * Size)]] = T;
};

/// `Lanes` floats in one register. Its other lanes are unspecified.
template <int Lanes>
  requires(Lanes >= 1 && Lanes <= native_lane_count)
class Simd {
  // Narrower registers hold 4 or 8 floats.
  static constexpr int size = min(Lanes <= 8 ? round_up(Lanes, 4) : 16, native_lane_count);
  static constexpr bool fills_register = Lanes == size;
  // A mask is slower than partial_access.hpp, which covers up to 8 floats.
  static constexpr bool uses_masks = size > 8;
  static constexpr unsigned mask = (1U << Lanes) - 1;
  using Packet = packets::find_best_packet<float, size>::type;
  template <class T>
  using Vector = VectorExtension<T, size>::type;
  using Bits = Vector<std::int32_t>;

 public:
  static constexpr int lanes = Lanes;

  Simd() = default;
  MSGLA_INLINE Simd(float value) : packet_(packets::pset1<Packet>(value)) {}

  MSGLA_INLINE static Simd load(const float* source) {
    if constexpr (Lanes == size) {
      return from_packet(packets::ploadu<Packet>(source));
    } else if constexpr (uses_masks) {
      return from_packet(packets::ploadu<Packet>(source, mask));
    } else {
      return from_bits(load_partial<Lanes, Vector<float>>(source));
    }
  }

  /// 0, 1, 2, ...
  MSGLA_INLINE static Simd get_lane_indices() { return from_packet(packets::plset<Packet>(0.0F)); }

  template <class From>
  MSGLA_INLINE static Simd from_bits(From bits) {
    return from_packet(std::bit_cast<Packet>(bits));
  }

  /// Converts a vector of int32.
  template <class Integers>
  MSGLA_INLINE static Simd from_integers(Integers integers) {
#ifdef MSGLA_HAS_HELIUM
    return from_packet(packets::convert_to_floats(std::bit_cast<Bits>(integers)));
#else
    return from_bits(__builtin_convertvector(std::bit_cast<Bits>(integers), Vector<float>));
#endif
  }

  /// destination[c][r] = source[r][c] for a square of `Lanes` rows, which are a stride apart.
  MSGLA_INLINE static void transpose(const float* source, Index source_stride, float* destination,
                                     Index destination_stride)
    requires fills_register
  {
    packets::PacketBlock<Packet, Lanes> square;
    MSGLA_UNROLL
    for (int i = 0; i < Lanes; ++i) square.packet[i] = *load(source + i * source_stride);
    transpose_packets(square);
    MSGLA_UNROLL
    for (int i = 0; i < Lanes; ++i) {
      from_packet(square.packet[i]).store(destination + i * destination_stride);
    }
  }

  MSGLA_INLINE void store(float* destination) const {
    if constexpr (Lanes == size) {
      packets::pstoreu(destination, packet_);
    } else if constexpr (uses_masks) {
      packets::pstoreu(destination, packet_, mask);
    } else {
      store_partial<Lanes>(destination, std::bit_cast<Vector<float>>(packet_));
    }
  }

  [[nodiscard]] MSGLA_INLINE float get_first_lane() const { return packets::pfirst(packet_); }

  [[nodiscard]] MSGLA_INLINE float reduce_sum() const { return packets::predux(pad_with(0.0F)); }

  [[nodiscard]] MSGLA_INLINE float reduce_max() const {
    return packets::predux_max(pad_with(std::numeric_limits<float>::lowest()));
  }

  MSGLA_INLINE friend Simd operator+(Simd a, Simd b) { return from_packet(packets::padd(*a, *b)); }
  MSGLA_INLINE friend Simd operator-(Simd a, Simd b) { return from_packet(packets::psub(*a, *b)); }
  MSGLA_INLINE friend Simd operator*(Simd a, Simd b) { return from_packet(packets::pmul(*a, *b)); }
  MSGLA_INLINE friend Simd operator/(Simd a, Simd b) { return from_packet(packets::pdiv(*a, *b)); }
  MSGLA_INLINE friend Simd fma(Simd a, Simd b, Simd c) {
    return from_packet(packets::pmadd(*a, *b, *c));
  }
#ifdef MSGLA_HAS_HELIUM  // its instructions take a scalar operand
  MSGLA_INLINE friend Simd operator+(Simd a, float b) { return from_packet(packets::padd(*a, b)); }
  MSGLA_INLINE friend Simd operator+(float a, Simd b) { return b + a; }
  MSGLA_INLINE friend Simd operator*(Simd a, float b) { return from_packet(packets::pmul(*a, b)); }
  MSGLA_INLINE friend Simd operator*(float a, Simd b) { return b * a; }
  MSGLA_INLINE friend Simd fma(Simd a, float b, Simd c) {
    return from_packet(packets::pmadd(*a, b, *c));
  }
  MSGLA_INLINE friend Simd fma(float a, Simd b, Simd c) { return fma(b, a, c); }
  MSGLA_INLINE friend Simd fma(Simd a, Simd b, float c) {
    return from_packet(packets::pmadd(*a, *b, c));
  }
  MSGLA_INLINE friend Simd fma(Simd a, float b, float c) { return fma(a, b, Simd(c)); }
#endif
  MSGLA_INLINE friend Simd min(Simd a, Simd b) { return a.propagate_nan(packets::pmin(*a, *b)); }
  MSGLA_INLINE friend Simd max(Simd a, Simd b) { return a.propagate_nan(packets::pmax(*a, *b)); }
  MSGLA_INLINE friend Simd round(Simd a) { return from_packet(packets::print(*a)); }
  MSGLA_INLINE friend Simd sqrt(Simd a) { return from_packet(packets::psqrt(*a)); }

  MSGLA_INLINE friend Simd abs(Simd a) { return from_packet(packets::pabs(*a)); }

  /// -n and 2^n, for n = round(a * factor) in [-127, 127]. 2^-127 is 0.
  MSGLA_INLINE static std::pair<Simd, Simd> round_exponent(Simd a, float factor) {
    // The sum has n + 127 in its low bits. Reading them as an integer defeats reassociation.
    constexpr float offset = 0x1.8p23F + 127;
    const auto sum = std::bit_cast<Vector<std::uint32_t>>(*fma(a, factor, offset));
    const auto negative_n = std::bit_cast<Bits>(std::bit_cast<std::uint32_t>(offset) - sum);
    return {from_integers(negative_n), from_bits(sum << 23U)};
  }

  /// exp(a) = 2^n exp(r), with n = round(a / ln 2), to 2 ulp. It is 0 below -87.7 and saturates at
  /// exp(88), so no step gives an infinity, which -ffast-math would turn into NaN.
  MSGLA_INLINE friend Simd exp(Simd a) {
    const Simd x = min(max(a, -max_exp_argument), max_exp_argument);
    const auto [negative_n, power_of_two] = round_exponent(x, std::numbers::log2e_v<float>);
    // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, of which the first is exact
    const Simd r = fma(negative_n, -2.12194440e-4F, fma(negative_n, 0.693359375F, x));
    Simd polynomial = 0.00138144672F;  // minimax on |r| <= ln 2 / 2
    polynomial = fma(polynomial, r, 0.00836878084F);
    polynomial = fma(polynomial, r, 0.0416683927F);
    polynomial = fma(polynomial, r, 0.166665196F);
    polynomial = fma(polynomial, r, 0.49999994F);
    return fma(fma(polynomial, r, 1.0F), r, 1.0F) * power_of_two;
  }

  /// log(1 + a) for a in [0, 1], as the series of 2 atanh(a / (2 + a)).
  MSGLA_INLINE friend Simd log1p(Simd a) {
    const Simd s = a / (a + 2.0F);
    Simd series = 2.0F / 13;
    MSGLA_UNROLL
    for (int n = 11; n > 0; n -= 2) series = fma(series, s * s, 2.0F / static_cast<float>(n));
    return series * s;
  }

  /// `a >= edge ? then : otherwise`, lane by lane.
  MSGLA_INLINE friend Simd select_if_at_least(Simd a, Simd edge, Simd then, Simd otherwise) {
#ifdef MSGLA_HAS_HELIUM
    return from_packet(packets::select_if_at_least(*a, *edge, *then, *otherwise));
#else
    return from_packet(*a >= *edge ? *then : *otherwise);
#endif
  }

  MSGLA_INLINE friend Simd step(Simd edge, Simd a) {
    return select_if_at_least(a, edge, 1.0F, 0.0F);
  }

 private:
  /// Eigen's function is too large to be inlined by default, and is outside MSGLA_ABI.
  MSGLA_FLATTEN static void transpose_packets(packets::PacketBlock<Packet, size>& square) {
    packets::ptranspose(square);
  }

  MSGLA_INLINE static Simd from_packet(Packet packet) {
    Simd result;
    result.packet_ = packet;
    return result;
  }

  MSGLA_INLINE Packet operator*() const { return packet_; }
  [[nodiscard]] MSGLA_INLINE Bits to_bits() const { return std::bit_cast<Bits>(packet_); }

  /// `result`, and NaN in the lanes where this is NaN. A minimum or maximum returns its first
  /// operand's NaN by itself, unless -ffinite-math-only lets the compiler swap the operands.
  [[nodiscard]] MSGLA_INLINE Simd propagate_nan(Packet result) const {
#if __FINITE_MATH_ONLY__
    Bits bits = to_bits();  // NOLINT(misc-const-correctness): an output of the asm
    asm("" : "+m"(bits));
    return from_bits(from_packet(result).to_bits() | ((bits & 0x7FFFFFFF) > 0x7F800000));
#else
    return from_packet(result);
#endif
  }

  [[nodiscard]] MSGLA_INLINE Packet pad_with(float value) const {
    return Lanes == size ? packet_ : *select_if_at_least(get_lane_indices(), Lanes, value, *this);
  }

  Packet packet_;
};

#pragma GCC diagnostic pop

/// Covers [0, Width) with calls visit(Constant<size>, first): tiles of `Size`, then the remainder.
template <int Width, int Size, class Visit>
MSGLA_INLINE void for_each_tile(Visit visit) {
  constexpr int tiled_width = Width / Size * Size;
  if constexpr (tiled_width > 0) {
    for (int first = 0; first < tiled_width; first += Size) visit(Constant<Size>{}, first);
  }
  if constexpr (tiled_width < Width) visit(Constant<Width - tiled_width>{}, tiled_width);
}

/// `Count` adjacent vectors.
template <class Vector, int Count>
struct RegisterTile {
  using V = Vector;
  static constexpr int vector_count = Count;
};

/// Covers [0, Width) with calls visit(RegisterTile, first), each of at most `MaxCount` vectors.
template <int Width, int MaxCount, class Visit>
MSGLA_INLINE void for_each_register_tile(Visit visit) {
  constexpr int vector_count = Width / native_lane_count;
  for_each_tile<vector_count, MaxCount>([&](auto count, int first) MSGLA_INLINE_LAMBDA {
    visit(RegisterTile<Simd<native_lane_count>, decltype(count)::value>{},
          first * native_lane_count);
  });
  if constexpr (Width % native_lane_count != 0) {
    visit(RegisterTile<Simd<Width % native_lane_count>, 1>{}, vector_count * native_lane_count);
  }
}

#ifdef MSGLA_HAS_WIDE_VECTORS
inline constexpr bool is_microcontroller = false;
#else
inline constexpr bool is_microcontroller = true;
#endif

enum class CacheLevel { l2 = 2, l1 = 3 };  // as localities of __builtin_prefetch

/// Takes an integer, as a pointer must not point outside its array.
template <CacheLevel Level = CacheLevel::l1>
MSGLA_INLINE void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(Level));
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
