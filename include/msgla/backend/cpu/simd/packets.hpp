// The packet functions that vectors of floats are built on: Eigen's, or for Helium and
// WebAssembly, which Eigen does not support, their equivalents.
#pragma once

// GCC warns about packets as template arguments.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-attributes"
#include <Eigen/Core>
#pragma GCC diagnostic pop

#include "msgla/core/abi.hpp"

// MSGLA_HAS_WIDE_VECTORS: the SIMD unit is that of an application processor.
#if defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE >= 2  // with floating point
#define MSGLA_HAS_HELIUM
#include "msgla/backend/cpu/simd/isa/helium_packets.hpp"
#elif defined(__wasm_simd128__)
#define MSGLA_HAS_WIDE_VECTORS
#include "msgla/backend/cpu/simd/isa/wasm_packets.hpp"
#else
#ifdef EIGEN_VECTORIZE
#define MSGLA_HAS_WIDE_VECTORS
#endif
namespace msgla::inline MSGLA_ABI::detail::cpu {
namespace packets = Eigen::internal;
}  // namespace msgla::inline MSGLA_ABI::detail::cpu
#endif
