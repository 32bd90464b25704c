// The few compiler annotations that the library needs.
#pragma once

#include "msgla/core/abi.hpp"

#ifdef __CUDACC__
#define MSGLA_HOST_DEVICE __host__ __device__
#else
#define MSGLA_HOST_DEVICE
#endif

// Kernels keep their accumulators in registers only if their helpers inline and their loops unroll.
#define MSGLA_INLINE inline __attribute__((always_inline))
#define MSGLA_INLINE_LAMBDA __attribute__((always_inline))

// Compiles a function once: it is neither inlined nor cloned for constant arguments.
#ifdef __clang__
#define MSGLA_NOINLINE __attribute__((noinline))
#else
#define MSGLA_NOINLINE __attribute__((noinline, noclone))
#endif

// Inlines all calls into a function, except those of MSGLA_NOINLINE functions.
#define MSGLA_FLATTEN __attribute__((flatten))

// Clang flattens only direct calls, but inlines a function of internal linkage into its only
// caller. Every template that takes a class with this attribute has that linkage.
#ifdef __clang__
#define MSGLA_FLATTENED_CLASS __attribute__((internal_linkage))
#else
#define MSGLA_FLATTENED_CLASS
#endif

#if defined(__CUDA_ARCH__) || defined(__clang__)
#define MSGLA_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define MSGLA_UNROLL
#else
#define MSGLA_UNROLL _Pragma("GCC unroll 32")
#endif
