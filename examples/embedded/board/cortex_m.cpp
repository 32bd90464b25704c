// The startup code of a Cortex-M.
#include "bare_metal.hpp"

extern "C" board::Word stack_end[];

extern "C" [[noreturn]] void reset() {
  constexpr board::Word coprocessor_access = 0xE000ED88;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): enables the floating-point unit, and any Helium
  *reinterpret_cast<volatile board::Word*>(coprocessor_access) = 0xFU << 20U;
  asm volatile("dsb\n isb" : : : "memory");
  board::start_program();
}

[[gnu::section(".vectors"), gnu::used]] const struct {
  board::Word* stack;
  void (*handlers[3])();  // reset, NMI, hard fault
} vectors{stack_end, {reset, board::handle_fault, board::handle_fault}};

void board::call_semihosting(SemihostingOp request, Word argument) {
  asm volatile("mov r0, %0\n mov r1, %1\n bkpt 0xAB"
               :
               : "r"(request), "r"(argument)
               : "r0", "r1", "memory");
}
