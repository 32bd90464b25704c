// For targets that Eigen does not vectorize: the part of its packet interface that needs only the
// compiler's vectors of four floats.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "msgla/core/portability.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu::packets {

using Packet4f [[gnu::vector_size(16)]] = float;
using Packet4i [[gnu::vector_size(16)]] = std::int32_t;

template <std::same_as<float>>
struct packet_traits {
  static constexpr int size = 4;
};

template <std::same_as<float>, int Size>
struct find_best_packet {
  using type = Packet4f;
};

template <class Packet, int Size>
struct PacketBlock {
  Packet packet[Size];
};

template <class Packet>
MSGLA_INLINE Packet plset(float first) {
  return Packet{0, 1, 2, 3} + first;
}

MSGLA_INLINE Packet4f padd(Packet4f a, Packet4f b) { return a + b; }
MSGLA_INLINE Packet4f psub(Packet4f a, Packet4f b) { return a - b; }
MSGLA_INLINE Packet4f pmul(Packet4f a, Packet4f b) { return a * b; }

MSGLA_INLINE float pfirst(Packet4f a) { return a[0]; }

MSGLA_INLINE float predux_max(Packet4f a) { return std::max({a[0], a[1], a[2], a[3]}); }

MSGLA_INLINE void ptranspose(PacketBlock<Packet4f, 4>& block) {
  const PacketBlock<Packet4f, 4> rows = block;
  MSGLA_UNROLL
  for (int c = 0; c < 4; ++c) {
    block.packet[c] =
        Packet4f{rows.packet[0][c], rows.packet[1][c], rows.packet[2][c], rows.packet[3][c]};
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu::packets
