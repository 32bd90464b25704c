// Rejects tensors that contain NaN or infinity.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "msgla/core/error.hpp"
#include "msgla/core/finite.hpp"
#include "msgla/core/tensor.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// Fails with "ERROR_PREFIX: tensor NAME is not finite: ..." unless all `values` are finite.
inline void check_finite(const TensorInfo& tensor, std::span<const float> values,
                         std::string_view error_prefix) {
  // An integer maximum vectorizes, which a loop over is_finite does not.
  std::uint32_t max_exponent = 0;
  for (const float& value : values) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    max_exponent = std::max(max_exponent, bits & exponent_mask<float>);
  }
  if (max_exponent != exponent_mask<float>) return;
  const auto element = std::ranges::find_if_not(values, is_finite<float>);
  fail(error_prefix, ": tensor ", tensor.name, " is not finite: element ", element - values.begin(),
       " is ", *element);
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
