// Selects the kernel that multiplies one group of an integer format. IntegerKernel<Codes> has:
//
//   Level, get_level_index(k)  the type of a quantized input, and where input k of a group is
//   level_multiple             it reads a multiple of this many levels, so the padding must be 0
//   code_bias                  what it adds to each weight's level: 0 or 128
//
// With wide vectors it has the `visit_dot_products` of simd.hpp, and on a microcontroller the
// `add_group` of quad.hpp. It may replace the two loops of InputGroup too. The dot products are
// exact, so kernels agree if they quantize inputs alike, as all but saturating_dot.hpp do.
#pragma once

#include "msgla/backend/cpu/simd/packets.hpp"

#ifdef MSGLA_HAS_HELIUM
#include "msgla/backend/cpu/gemm/kernels/helium.hpp"
#elif defined(MSGLA_HAS_WIDE_VECTORS)
#include "msgla/backend/cpu/gemm/kernels/simd.hpp"
#elif defined(__ARM_FEATURE_SIMD32) && defined(__ARM_FP)
#include "msgla/backend/cpu/gemm/kernels/arm_dsp.hpp"
#else
#include "msgla/backend/cpu/gemm/kernels/scalar.hpp"
#endif
