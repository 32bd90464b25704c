// Warpgroup MMAs: 64 rows in registers times a tile in shared memory. On sm_90a they are
// asynchronous wgmma instructions; elsewhere each warp runs its 16 rows through mma.sync.
#pragma once

#include <concepts>
#include <cstdint>

#include "msgla/backend/cuda/arch/pipeline.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline constexpr int warpgroup_size = 4 * warp_size;

/// Proves to the compiler that `value` is warp-uniform. It serializes wgmma instructions under any
/// branch that might diverge.
__device__ __forceinline__ int make_warp_uniform(int value) {
  return __shfl_sync(full_warp_mask, value, 0);
}

// On sm_90a, one warpgroup of a CTA can yield registers to the others. `Count` is per thread.

template <int Count>
__device__ __forceinline__ void deallocate_registers() {
  if constexpr (built_with_wgmma) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ __forceinline__ void allocate_registers() {
  if constexpr (built_with_wgmma) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// A tile of 8 x 8 core matrices, each 64 contiguous values: the unswizzled layout of wgmma.
template <int Cols>
struct CoreMatrixLayout {
  static constexpr int horizontal_stride = 64;  // between core matrices
  static constexpr int vertical_stride = Cols / 8 * horizontal_stride;

  MSGLA_HOST_DEVICE static constexpr int get_offset(int row, int col) {
    return row / 8 * vertical_stride + col / 8 * horizontal_stride + row % 8 * 8 + col % 8;
  }

  /// The 16 x 16 values from (row, col) on, in shared memory.
  template <bool Transposed, Number T>
  __device__ __forceinline__ static Fragment<T> load(T* tile, int row, int col) {
    const SharedFragment<T> fragment{tile + get_offset(row, col),
                                     Transposed ? horizontal_stride : vertical_stride,
                                     Transposed ? vertical_stride : horizontal_stride, 8};
    return fragment.template load<Transposed>();
  }

  template <Number T>
  __device__ __forceinline__ static void store(T* tile, int row, int col,
                                               const Fragment<T>& values) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      T* destination = tile + get_offset(row + i % 2 * 8 + get_lane_row(),
                                         col + i / 2 * 8 + 2 * get_lane_pair());
      *reinterpret_cast<Pair<T>*>(destination) = values.pair[i];
    }
  }
};

/// A warp's 16 rows of a 64 x 64 accumulator.
struct Accumulator {
  float value[32];
};

// An instruction lists each of its accumulator registers.
#define MSGLA_REGISTERS_32                                \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15" \
  ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define MSGLA_REGISTERS_64                                           \
  MSGLA_REGISTERS_32                                                 \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define MSGLA_REGISTERS_128                                                      \
  MSGLA_REGISTERS_64                                                             \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"             \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"             \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define MSGLA_ACCUMULATORS_8(i)                                                               \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), \
      "+f"(d[i + 6]), "+f"(d[i + 7])
#define MSGLA_ACCUMULATORS_32(i)                                                      \
  MSGLA_ACCUMULATORS_8(i), MSGLA_ACCUMULATORS_8(i + 8), MSGLA_ACCUMULATORS_8(i + 16), \
      MSGLA_ACCUMULATORS_8(i + 24)
#define MSGLA_BY_TYPE(instruction, ...)    \
  if constexpr (std::same_as<T, __half>) { \
    instruction("f16", __VA_ARGS__);       \
  } else {                                 \
    instruction("bf16", __VA_ARGS__);      \
  }

template <Number T>
struct Warpgroup {
  static constexpr bool is_async = built_with_wgmma && !std::same_as<T, float>;

  /// Required between a thread's writes to a tile and the barrier before the MMAs that read it.
  __device__ __forceinline__ static void fence_async_proxy() {
    if constexpr (is_async) ptx::fence_proxy_async(ptx::space_shared);
  }

  /// Required between writing registers and the MMAs that use them.
  __device__ __forceinline__ static void arrive() {
    if constexpr (is_async) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }

  /// Commits the MMAs since the last commit as one group.
  __device__ __forceinline__ static void commit() {
    if constexpr (is_async) asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  /// Waits for all but the last `Pending` groups.
  template <int Pending = 0>
  __device__ __forceinline__ static void wait() {
    if constexpr (is_async) {
      asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
    }
  }

  /// Keeps the compiler from moving accesses to `acc` across `arrive` or `wait`.
  template <int Count>
  __device__ __forceinline__ static void fence_operand(float (&acc)[Count]) {
    if constexpr (is_async) {
#pragma unroll
      for (float& value : acc) asm volatile("" : "+f"(value)::"memory");
    }
  }

  __device__ __forceinline__ static void fence_operand(Fragment<T>& fragment) {
    if constexpr (is_async) {
#pragma unroll
      for (Pair<T>& pair : fragment.pair) asm volatile("" : "+r"(pair)::"memory");
    }
  }

  /// acc += a[64 x 16] b, or acc = a b without `Accumulate`. b starts at (row, col) of a
  /// CoreMatrixLayout<Cols> `tile`: [16, 64] values if `IsMnMajor`, and otherwise their transpose.
  template <int Cols, bool IsMnMajor, bool Accumulate = true>
  __device__ __forceinline__ static void mma(Accumulator& acc, const Fragment<T>& a, T* tile,
                                             int row, int col) {
    const int offset = CoreMatrixLayout<Cols>::get_offset(row, col);
    if constexpr (is_async) {
      constexpr int k_stride = IsMnMajor ? CoreMatrixLayout<Cols>::vertical_stride
                                         : CoreMatrixLayout<Cols>::horizontal_stride;
      constexpr int n_stride = IsMnMajor ? CoreMatrixLayout<Cols>::horizontal_stride
                                         : CoreMatrixLayout<Cols>::vertical_stride;
      // Address and both strides in units of 16 bytes; no swizzle.
      const std::uint32_t low_word = encode_address(tile) + offset / 8 + (k_stride / 8 << 16U);
      const std::uint64_t descriptor = low_word | std::uint64_t{n_stride / 8} << 32U;
      issue<IsMnMajor, Accumulate>(acc.value, a.pair, descriptor);
    } else {
      if constexpr (!Accumulate) acc = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        gpu::mma(acc.value + 8 * i, a,
                 CoreMatrixLayout<Cols>::template load<IsMnMajor>(
                     tile + offset, IsMnMajor ? 0 : 16 * i, IsMnMajor ? 16 * i : 0));
      }
    }
  }

  /// d += a b^T, for 16 columns of two swizzled TMA boxes: 64 rows of a, and 2 * Count of b.
  /// With `IsFp8`, those bytes are 32 columns of e4m3.
  template <bool IsFp8, int Count>
  __device__ __forceinline__ static void mma_swizzled(float (&d)[Count], const T* a, const T* b) {
    constexpr std::uint64_t swizzled =
        std::uint64_t{1} << 62U | std::uint64_t{64} << 32U | 1U << 16U;
    const std::uint64_t a_descriptor = swizzled | encode_address(a);
    const std::uint64_t b_descriptor = swizzled | encode_address(b);
#define MSGLA_WGMMA_SS(type, n, registers, inputs, ...)                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" registers \
               "}, " inputs ", 1, 1, 1, 0, 0;"                                                \
               : __VA_ARGS__                                                                  \
               : "l"(a_descriptor), "l"(b_descriptor))
    if constexpr (IsFp8) {
      static_assert(Count == 128);
      asm volatile("wgmma.mma_async.sync.aligned.m64n256k32.f32.e4m3.e4m3 {" MSGLA_REGISTERS_128
                   "}, %128, %129, 1, 1, 1;"
                   : MSGLA_ACCUMULATORS_32(0), MSGLA_ACCUMULATORS_32(32), MSGLA_ACCUMULATORS_32(64),
                     MSGLA_ACCUMULATORS_32(96)
                   : "l"(a_descriptor), "l"(b_descriptor));
    } else if constexpr (Count == 32) {
      MSGLA_BY_TYPE(MSGLA_WGMMA_SS, 64, MSGLA_REGISTERS_32, "%32, %33", MSGLA_ACCUMULATORS_32(0))
    } else if constexpr (Count == 64) {
      MSGLA_BY_TYPE(MSGLA_WGMMA_SS, 128, MSGLA_REGISTERS_64, "%64, %65", MSGLA_ACCUMULATORS_32(0),
                    MSGLA_ACCUMULATORS_32(32))
    } else {
      MSGLA_BY_TYPE(MSGLA_WGMMA_SS, 256, MSGLA_REGISTERS_128, "%128, %129",
                    MSGLA_ACCUMULATORS_32(0), MSGLA_ACCUMULATORS_32(32), MSGLA_ACCUMULATORS_32(64),
                    MSGLA_ACCUMULATORS_32(96))
    }
#undef MSGLA_WGMMA_SS
  }

 private:
  /// In a cluster, the upper bits of a shared address hold the CTA's rank.
  __device__ __forceinline__ static std::uint32_t encode_address(const T* tile) {
    return get_shared_address(tile) / 16 % 16384;
  }

  template <bool IsMnMajor, bool Accumulate>
  __device__ __forceinline__ static void issue(float (&d)[32], const std::uint32_t (&a)[4],
                                               std::uint64_t b) {
#define MSGLA_WGMMA_RS(type, ...)                                                                  \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" MSGLA_REGISTERS_32 \
               "}, {%32,%33,%34,%35}, %36, %37, 1, 1, %38;"                                        \
               : __VA_ARGS__                                                                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(Accumulate ? 1 : 0),      \
                 "n"(IsMnMajor ? 1 : 0))
    MSGLA_BY_TYPE(MSGLA_WGMMA_RS, MSGLA_ACCUMULATORS_32(0))
#undef MSGLA_WGMMA_RS
  }
};

#undef MSGLA_BY_TYPE
#undef MSGLA_ACCUMULATORS_8
#undef MSGLA_ACCUMULATORS_32
#undef MSGLA_REGISTERS_32
#undef MSGLA_REGISTERS_64
#undef MSGLA_REGISTERS_128

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
