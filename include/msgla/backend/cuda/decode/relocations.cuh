// How the megakernel adapts the pointers in its copy of the ops. The host classifies every pointer
// by the memory that it points into, so the kernel names no member.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <type_traits>

#include "msgla/backend/cuda/decode/exchange_buffer.cuh"
#include "msgla/backend/cuda/decode/pointer_visitor.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

struct Relocation {
  enum class Target : std::uint8_t {
    weights,   // advances from block to block
    state,     // likewise
    exchange,  // is redirected to the CTA's mirror of the exchange buffer
  };

  std::uint16_t word_index;  // of the pointer in the ops, in units of pointers
  Target target;

  template <class Ops>
  [[nodiscard]] __device__ std::byte*& get_pointer(Ops& ops) const {
    return reinterpret_cast<std::byte**>(&ops)[word_index];
  }
};

/// Thread i of a CTA applies entry i.
template <int Capacity>
struct Relocations {
  Relocation entries[Capacity];
  int count = 0;  // above Capacity if they do not fit

  /// `weights` and `state` are the first block's. Pointers to integers and structs belong to the
  /// plan, which all blocks share.
  template <class Ops>
  static Relocations find(Ops& ops, std::span<const std::byte> weights,
                          std::span<const std::byte> state, const ExchangeBuffer& exchange) {
    Relocations relocations{};
    PointerVisitor([&]<class T>(T*& pointer) {
      const auto* address = reinterpret_cast<const std::byte*>(pointer);
      const auto add = [&](std::span<const std::byte> range, Relocation::Target target) {
        if (std::less{}(address, range.data()) ||
            !std::less{}(address, range.data() + range.size())) {
          return false;
        }
        const auto offset =
            reinterpret_cast<std::byte*>(&pointer) - reinterpret_cast<std::byte*>(&ops);
        if (relocations.count < Capacity) {
          relocations.entries[relocations.count] = {
              static_cast<std::uint16_t>(offset / sizeof(void*)), target};
        }
        ++relocations.count;
        return true;
      };
      const bool is_relocated = add(weights, Relocation::Target::weights) ||
                                add(state, Relocation::Target::state) ||
                                add(exchange.get_first_block(), Relocation::Target::exchange);
      if (!is_relocated && pointer != nullptr && Number<std::remove_const_t<T>>) {
        fail("decode megakernel: an op has an activation outside the exchange buffer");
      }
    })(ops);
    return relocations;
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
