// The kernel of kernel.hpp for the DSP instructions of 32-bit Arm, as in a Cortex-M4 or M7. smlad
// multiplies two pairs of half words, so inputs are quantized to half words, in the order of the
// weights' pairs.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>

#include "msgla/backend/cpu/gemm/kernels/quad.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

inline constexpr std::string_view instruction_set = "Arm DSP";

/// A full panel's stride, if it fits the immediate of ldrd.
#ifdef __thumb__
inline constexpr int constant_line_bytes = panel_width * sizeof(Word);
#else
inline constexpr int constant_line_bytes = 0;
#endif

template <class Codes>
struct IntegerKernel {
  using Level = std::int16_t;
  static constexpr int level_multiple = codes_per_word<Codes>;
  static constexpr int code_bias = 0;

  /// A pair is the codes that are half a word's count apart: two even or two odd bytes, or the
  /// nibbles of one byte.
  static constexpr int get_level_index(int k) {
    constexpr unsigned half = codes_per_word<Codes> / 2;
    const unsigned offset = static_cast<unsigned>(k) % (2 * half);
    return k + static_cast<int>(offset % half * 2 + offset / half - offset);
  }

  /// In blocks of 8, so that each level's index is a constant.
  MSGLA_INLINE static void store_levels(const float* x, Count auto count, float inverse_scale,
                                        Level* levels) {
    const auto store = [&](Index block, int k) MSGLA_INLINE_LAMBDA {
      levels[block * 8 + get_level_index(k)] =
          static_cast<Level>(round_product(x[block * 8 + k], inverse_scale));
    };
    const auto block_count = transform_count(count, [](int n) { return n / 8; });
    for_each_index<1>(block_count, [&](Index block) MSGLA_INLINE_LAMBDA {
      MSGLA_UNROLL
      for (int k = 0; k < 8; ++k) store(block, k);
    });
    for (int k = 0; k < count % 8; ++k) store(block_count, k);
  }

  template <Count C>
  MSGLA_INLINE static void add_group(const QuadGroup<Level>& group, C line_count) {
    const auto get_address = [](const void* pointer) { return reinterpret_cast<Word>(pointer); };
    const Word scales = get_address(group.scales) + to_size(group.scale_half) * 2;
    Registers registers{.levels = group.levels,
                        .code_offset = get_address(group.codes) - scales,
                        .addend_offset = get_address(group.addend) - get_address(group.y),
                        .y_end = group.y + group.output_count,
                        .levels_end = group.levels + line_count * codes_per_word<Codes>,
                        .line_bytes = to_size(group.line_width) * sizeof(Word),
                        .scales = scales,
                        .y = group.y};
    if constexpr (Codes::bit_count == 4) registers.table = level_pairs<Codes, Level>.data();
    if constexpr (std::same_as<C, int>) {
      add_quads<0, 0>(registers, group.input_scale);
    } else if (Codes::bit_count == 8 && group.line_width == panel_width) {
      // In the most common case, a constant stride saves an instruction per line.
      add_quads<C::value, Codes::bit_count == 8 ? constant_line_bytes : 0>(registers,
                                                                           group.input_scale);
    } else {
      add_quads<C::value, 0>(registers, group.input_scale);
    }
  }

 private:
  /// The initial values of r1 to r7, r12 and lr. The first five then live on the stack.
  struct Registers {
    const Level* levels;
    Word code_offset;    // in bytes, from `scales`
    Word addend_offset;  // in bytes, from `y`
    const float* y_end;
    const Level* levels_end;
    const void* table = nullptr;  // r6: of level pairs; a temporary for 8-bit codes
    Word line_bytes;              // r7
    Word scales;                  // r12: the address of the quad's first bf16 scale
    float* y;                     // lr
  };

  /// The loop needs all 14 registers, so it is written in assembly. r0 and r1 address the levels
  /// and the codes, r2 and r3 hold two pairs of levels, r4 and r5 weights, and r8 to r11 the sums.
  /// A parameter of 0 is taken from `registers`.
  template <int LineCount, int LineBytes>
  MSGLA_NOINLINE static void add_quads(const Registers& registers, float input_scale) {
    register const Registers* pointer asm("r0") = &registers;
    asm volatile(
        R"(
      push {r4-r11}
      ldm r0, {r1-r7, r12, lr}
      push {r0-r5}
    1:
      ldrd r0, r1, [sp, #4]
      add r1, r12
      .irp sum, r8, r9, r10, r11
        mov \sum, #0
      .endr

      @ For two outputs. sxtb16 sign-extends the even or the odd bytes to half words.
      .macro msgla_add_int8 sum0, sum1
        sxtb16 r6, r4
        sxtb16 r4, r4, ror #8
        smlad \sum0, r6, r2, \sum0
        sxtb16 r6, r5
        smlad \sum0, r4, r3, \sum0
        sxtb16 r5, r5, ror #8
        smlad \sum1, r6, r2, \sum1
        smlad \sum1, r5, r3, \sum1
      .endm

      @ For two bytes of one output's word.
      .macro msgla_add_int4 sum, offset
        ldrb r4, [r1, #\offset]
        ldrb r5, [r1, #\offset + 1]
        ldr r4, [r6, r4, lsl #2]
        ldr r5, [r6, r5, lsl #2]
        smlad \sum, r4, r2, \sum
        smlad \sum, r5, r3, \sum
      .endm

    2:
      .rept %c[unroll_count]
        .if %c[bit_count] == 8
          ldrd r2, r3, [r0], #8
          ldrd r4, r5, [r1, #8]
          msgla_add_int8 r10, r11
          ldrd r4, r5, [r1], %[line_bytes]
          msgla_add_int8 r8, r9
        .else
          .irp byte, 0, 2
            ldrd r2, r3, [r0], #8
            msgla_add_int4 r8, \byte
            msgla_add_int4 r9, (\byte + 4)
            msgla_add_int4 r10, (\byte + 8)
            msgla_add_int4 r11, (\byte + 12)
          .endr
        .endif
        .if %c[line_bytes] == 0
          add r1, r7
        .endif
      .endr
      .purgem msgla_add_int8
      .purgem msgla_add_int4
      .if %c[line_count] == 0
        ldr r2, [sp, #20]
        cmp r0, r2
        bne 2b
      .endif

      @ y = addend + sum * (weight scale * input scale)
      .irp scale, r2, r3, r4, r5
        ldrh \scale, [r12], #4
        lsl \scale, \scale, #16
      .endr
      vmov s4, s5, r2, r3
      vmov s6, s7, r4, r5
      vmov s8, s9, r8, r9
      vmov s10, s11, r10, r11
      ldrd r2, r3, [sp, #12]
      add r2, lr
      vldm r2, {s12-s15}
      .irp scale, s4, s5, s6, s7
        vmul.f32 \scale, \scale, %[input_scale]
      .endr
      .irp sum, s8, s9, s10, s11
        vcvt.f32.s32 \sum, \sum
      .endr
      vmla.f32 s12, s8, s4
      vmla.f32 s13, s9, s5
      vmla.f32 s14, s10, s6
      vmla.f32 s15, s11, s7
      vstm lr!, {s12-s15}
      cmp lr, r3
      bne 1b

      add sp, #24
      pop {r4-r11})"
        : "+r"(pointer)
        : [input_scale] "t"(input_scale), [bit_count] "n"(Codes::bit_count),
          [line_count] "n"(LineCount), [unroll_count] "n"(LineCount > 0 ? LineCount : 1),
          [line_bytes] "n"(LineBytes)
        : "r1", "r2", "r3", "r12", "lr", "d2", "d3", "d4", "d5", "d6", "d7", "cc", "memory");
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
