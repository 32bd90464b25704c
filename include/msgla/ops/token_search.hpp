// Searches that a thread group runs together, so that no item steps through a long run of padding.
#pragma once

#include "msgla/core/integer.hpp"
#include "msgla/core/portability.hpp"

namespace msgla::inline MSGLA_ABI::detail {

struct TokenRange {
  int first;
  int end;
};

/// The first token of `range` that satisfies `predicate`, or its end.
template <class ThreadGroup, class Predicate>
MSGLA_HOST_DEVICE MSGLA_INLINE int find_token(const ThreadGroup& group, TokenRange range,
                                              Predicate predicate) {
  constexpr int serial_count = 8;  // most searches end sooner than a reduction would
  int first = range.first;
  for (; first < min(range.first + serial_count, range.end); ++first) {
    if (predicate(first)) return first;
  }
  for (; first < range.end; first += group.size()) {
    const int token = first + group.rank();
    const int found =
        -group.all_reduce_max(token < range.end && predicate(token) ? -token : -range.end);
    if (found < range.end) return found;
  }
  return range.end;
}

/// The smallest part of `range` that has all its tokens that satisfy `predicate`.
template <class ThreadGroup, class Predicate>
MSGLA_HOST_DEVICE MSGLA_INLINE TokenRange trim_range(const ThreadGroup& group, TokenRange range,
                                                     Predicate predicate) {
  const int first = find_token(group, range, predicate);
  const int trailing_count = find_token(group, {0, range.end - first},
                                        [&](int i) { return predicate(range.end - 1 - i); });
  return {first, range.end - trailing_count};
}

}  // namespace msgla::inline MSGLA_ABI::detail
