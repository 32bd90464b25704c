// The byte arithmetic that Eigen's packets lack. Each instruction set defines:
//
//   instruction_set             its name
//   lookup_bytes(table, codes)  table[the low nibble] for every byte
//   dot(acc, w, x)              adds the dot product of each word's four bytes to that word of acc
//   weight_bias                 x is signed; w is a signed weight plus this, which is 0 or 128
//
// Weights and inputs are in [-127, 127], and the sums are exact. In place of `dot`, x86 without
// VNNI defines MSGLA_HAS_SATURATING_DOT. With MSGLA_HAS_BF16_DOT, dot_bf16(acc, w, x) adds the dot
// product of each word's two bf16 numbers.
#pragma once

#include "msgla/backend/cpu/simd/words.hpp"

#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BW__)
#include "msgla/backend/cpu/simd/isa/avx512.hpp"
#elif defined(EIGEN_VECTORIZE_AVX2) && !defined(EIGEN_VECTORIZE_AVX512)
#include "msgla/backend/cpu/simd/isa/avx2.hpp"
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__aarch64__)
#include "msgla/backend/cpu/simd/isa/neon.hpp"
#elif defined(__wasm_simd128__)
#include "msgla/backend/cpu/simd/isa/wasm.hpp"
#else
#include "msgla/backend/cpu/simd/isa/portable.hpp"
#endif
