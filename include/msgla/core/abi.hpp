// Lets one program contain files that are compiled with different options.
//
// The linker keeps one copy of each inline function. So the library is in an inline namespace,
// MSGLA_ABI, whose name encodes the instruction set, MSGLA_NO_HEAP and -fno-exceptions: such as
// x86_v3 or x86_v4_vnni_no_heap. Only the types that such files exchange are outside of it. Each of
// their member functions has MSGLA_ABI_TAG, which adds the same name to its symbol.
#pragma once

// `suffix` if `macro` is defined as 1, and otherwise nothing.
#define MSGLA_IF(macro, suffix) MSGLA_IF_VALUE(macro, suffix)
#define MSGLA_IF_VALUE(value, suffix) MSGLA_SELECT(MSGLA_COMMA_IF_##value suffix, , )
#define MSGLA_COMMA_IF_1 ,
#define MSGLA_SELECT(...) MSGLA_SECOND(__VA_ARGS__)
#define MSGLA_SECOND(first, second, ...) second

// Concatenates up to 16 tokens.
#define MSGLA_JOIN(...) MSGLA_PASTE(__VA_ARGS__, , , , , , , , , , , , , , , , )
#define MSGLA_PASTE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, ...) \
  a##b##c##d##e##f##g##h##i##j##k##l##m##n##o##p

#define MSGLA_STRINGIZE(token) MSGLA_QUOTE(token)
#define MSGLA_QUOTE(token) #token

// The lists have the extensions that a kernel uses, or that a compiler emits by itself.
#if defined(__x86_64__) || defined(__i386__)

#define MSGLA_X86_V2_EXTENSIONS                                                             \
  MSGLA_JOIN(MSGLA_IF(__SSE__, _sse), MSGLA_IF(__SSE2__, _sse2), MSGLA_IF(__SSE3__, _sse3), \
             MSGLA_IF(__SSSE3__, _ssse3), MSGLA_IF(__SSE4_1__, _sse41),                     \
             MSGLA_IF(__SSE4_2__, _sse42), MSGLA_IF(__POPCNT__, _popcnt))
#define MSGLA_X86_V3_EXTENSIONS                                                             \
  MSGLA_JOIN(MSGLA_IF(__AVX__, _avx), MSGLA_IF(__AVX2__, _avx2), MSGLA_IF(__FMA__, _fma),   \
             MSGLA_IF(__F16C__, _f16c), MSGLA_IF(__BMI__, _bmi), MSGLA_IF(__BMI2__, _bmi2), \
             MSGLA_IF(__LZCNT__, _lzcnt), MSGLA_IF(__MOVBE__, _movbe))
#define MSGLA_X86_V4_EXTENSIONS                                            \
  MSGLA_JOIN(MSGLA_IF(__AVX512F__, _avx512f), MSGLA_IF(__AVX512BW__, _bw), \
             MSGLA_IF(__AVX512CD__, _cd), MSGLA_IF(__AVX512DQ__, _dq),     \
             MSGLA_IF(__AVX512VL__, _vl))

#if !(defined(__SSE4_2__) && defined(__POPCNT__))
#define MSGLA_X86_LEVEL \
  MSGLA_JOIN(x86, MSGLA_X86_V2_EXTENSIONS, MSGLA_X86_V3_EXTENSIONS, MSGLA_X86_V4_EXTENSIONS)
#elif !(defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && defined(__BMI__) && \
        defined(__BMI2__) && defined(__LZCNT__) && defined(__MOVBE__))
#define MSGLA_X86_LEVEL MSGLA_JOIN(x86_v2, MSGLA_X86_V3_EXTENSIONS, MSGLA_X86_V4_EXTENSIONS)
#elif !(defined(__AVX512BW__) && defined(__AVX512CD__) && defined(__AVX512DQ__) && \
        defined(__AVX512VL__))
#define MSGLA_X86_LEVEL MSGLA_JOIN(x86_v3, MSGLA_X86_V4_EXTENSIONS)
#else
#define MSGLA_X86_LEVEL x86_v4
#endif

#define MSGLA_ISA                                                                                \
  MSGLA_JOIN(MSGLA_X86_LEVEL, MSGLA_IF(__AVXVNNI__, _avxvnni), MSGLA_IF(__AVXVNNIINT8__, _int8), \
             MSGLA_IF(__AVX512VNNI__, _vnni), MSGLA_IF(__AVX512VBMI__, _vbmi),                   \
             MSGLA_IF(__AVX512VBMI2__, _vbmi2), MSGLA_IF(__AVX512BF16__, _bf16),                 \
             MSGLA_IF(__AVX512FP16__, _fp16), MSGLA_IF(__AVX10_2__, _avx102),                    \
             MSGLA_IF(__APX_F__, _apx), MSGLA_IF(__GFNI__, _gfni), MSGLA_IF(__SSE4A__, _sse4a),  \
             MSGLA_IF(__FMA4__, _fma4), MSGLA_IF(__XOP__, _xop), MSGLA_IF(__TBM__, _tbm))

#elif defined(__ARM_ARCH)

#define MSGLA_ISA                                                                                \
  MSGLA_JOIN(arm_v, __ARM_ARCH, MSGLA_IF(__ARM_NEON, _neon), MSGLA_IF(__ARM_FEATURE_FMA, _fma),  \
             MSGLA_IF(__ARM_FEATURE_ATOMICS, _lse), MSGLA_IF(__ARM_FEATURE_RCPC, _rcpc),         \
             MSGLA_IF(__ARM_FEATURE_DOTPROD, _dotprod), MSGLA_IF(__ARM_FEATURE_SHA3, _sha3),     \
             MSGLA_IF(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC, _fp16),                              \
             MSGLA_IF(__ARM_FEATURE_COMPLEX, _fcma), MSGLA_IF(__ARM_FEATURE_MATMUL_INT8, _i8mm), \
             MSGLA_IF(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC, _bf16),                              \
             MSGLA_IF(__ARM_FEATURE_SVE, _sve), MSGLA_IF(__ARM_FEATURE_SVE2, _sve2),             \
             MSGLA_IF(__ARM_FEATURE_MOPS, _mops), MSGLA_IF(__ARM_FEATURE_CSSC, _cssc))

#else
#define MSGLA_ISA \
  MSGLA_JOIN(generic, MSGLA_IF(__wasm_simd128__, _simd128), MSGLA_IF(__riscv_vector, _rvv))
#endif

#ifdef MSGLA_NO_HEAP
#define MSGLA_HEAP_SUFFIX _no_heap
#else
#define MSGLA_HEAP_SUFFIX
#endif

#ifdef __cpp_exceptions
#define MSGLA_EXCEPTIONS_SUFFIX
#else
#define MSGLA_EXCEPTIONS_SUFFIX _no_exceptions
#endif

#define MSGLA_ABI MSGLA_JOIN(MSGLA_ISA, MSGLA_HEAP_SUFFIX, MSGLA_EXCEPTIONS_SUFFIX)

// nvcc rejects the attribute on a constrained constructor. Its symbols are the untagged ones.
#ifdef __CUDACC__
#define MSGLA_ABI_TAG
#else
#define MSGLA_ABI_TAG __attribute__((abi_tag(MSGLA_STRINGIZE(MSGLA_ABI))))
#endif

// An implicit special member function would lack the tag.
// NOLINTBEGIN(bugprone-macro-parentheses): `Class` is a type
#define MSGLA_DEFAULT_COPY_AND_MOVE(Class)                    \
  MSGLA_ABI_TAG Class(const Class&) = default;                \
  MSGLA_ABI_TAG Class(Class&&) noexcept = default;            \
  MSGLA_ABI_TAG Class& operator=(const Class&) = default;     \
  MSGLA_ABI_TAG Class& operator=(Class&&) noexcept = default; \
  MSGLA_ABI_TAG ~Class() = default
// NOLINTEND(bugprone-macro-parentheses)

namespace msgla::inline MSGLA_ABI {

/// The name of the options that this file is compiled with, such as "x86_v3".
inline constexpr const char* abi_name = MSGLA_STRINGIZE(MSGLA_ABI);

}  // namespace msgla::inline MSGLA_ABI

// The parts of the types outside of MSGLA_ABI, and the variables that a program has once.
namespace msgla::common_detail {}  // namespace msgla::common_detail

namespace msgla::inline MSGLA_ABI::detail {
using namespace common_detail;
}  // namespace msgla::inline MSGLA_ABI::detail
