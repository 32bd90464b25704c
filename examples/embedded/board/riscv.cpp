// The startup code of a 32-bit RISC-V core, in machine mode.
#include "bare_metal.hpp"

// Sets the stack and the trap vector, and enables the floating-point unit.
asm(R"(
  .pushsection .vectors, "ax"
  .global reset
reset:
  la sp, stack_end
  la t0, trap_vector
  csrw mtvec, t0
  li t0, 0x2000
  csrs mstatus, t0
  tail start_program
  .balign 4
trap_vector:
  tail handle_fault
  .popsection
)");

/// The debugger recognizes these three uncompressed instructions, if they are in one page.
void board::call_semihosting(SemihostingOp request, Word argument) {
  asm volatile(R"(
    mv a0, %0
    mv a1, %1
    .balign 16
    .option push
    .option norvc
    slli zero, zero, 31
    ebreak
    srai zero, zero, 7
    .option pop
  )"
               :
               : "r"(request), "r"(argument)
               : "a0", "a1", "memory");
}
