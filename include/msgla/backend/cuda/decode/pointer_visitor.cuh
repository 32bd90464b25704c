// Visits every pointer of a struct, through all its nested members. It finds the members by
// structured bindings, so a member that is added later cannot be missed.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

struct AnyMember {
  template <class T>
  operator T() const;
};

/// The number of members of aggregate `S`: the most initializers that it accepts.
template <class S, class... Initializers>
constexpr std::size_t count_members() {
  if constexpr (requires { S{Initializers{}..., AnyMember{}}; }) {
    return count_members<S, Initializers..., AnyMember>();
  } else {
    return sizeof...(Initializers);
  }
}

/// Calls visit(pointer), with a reference that it may modify.
template <class Visit>
class PointerVisitor {
 public:
  explicit PointerVisitor(Visit visit) : visit_(std::move(visit)) {}

  template <class T>
  void operator()(T*& pointer) {
    visit_(pointer);
  }

  template <class T>
  void operator()(Rows<T>& rows) {
    visit_(rows.data);
  }

  template <class T, int N>
  void operator()(PerBranch<T, N>& branches) {
    for (T& branch : branches.values) (*this)(branch);
  }

  template <class S>
  void operator()(S& value) {
    if constexpr (requires { value.visit_members(*this); }) {
      value.visit_members(*this);  // structured bindings cannot split a derived class
    } else if constexpr (!std::is_arithmetic_v<S> && !std::is_enum_v<S>) {
      visit_aggregate(value);
    }
  }

 private:
  void visit_each(auto&... members) { ((*this)(members), ...); }

  template <class S>
    requires std::is_aggregate_v<S>
  void visit_aggregate(S& value) {
    constexpr std::size_t member_count = count_members<S>();
    static_assert(member_count >= 2 && member_count <= 12, "add a case below");
#define MSGLA_VISIT_MEMBERS(count, ...)  \
  if constexpr (member_count == count) { \
    auto& [__VA_ARGS__] = value;         \
    visit_each(__VA_ARGS__);             \
  }
    MSGLA_VISIT_MEMBERS(2, a, b)
    MSGLA_VISIT_MEMBERS(3, a, b, c)
    MSGLA_VISIT_MEMBERS(4, a, b, c, d)
    MSGLA_VISIT_MEMBERS(5, a, b, c, d, e)
    MSGLA_VISIT_MEMBERS(6, a, b, c, d, e, f)
    MSGLA_VISIT_MEMBERS(7, a, b, c, d, e, f, g)
    MSGLA_VISIT_MEMBERS(8, a, b, c, d, e, f, g, h)
    MSGLA_VISIT_MEMBERS(9, a, b, c, d, e, f, g, h, i)
    MSGLA_VISIT_MEMBERS(10, a, b, c, d, e, f, g, h, i, j)
    MSGLA_VISIT_MEMBERS(11, a, b, c, d, e, f, g, h, i, j, k)
    MSGLA_VISIT_MEMBERS(12, a, b, c, d, e, f, g, h, i, j, k, l)
#undef MSGLA_VISIT_MEMBERS
  }

  Visit visit_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
