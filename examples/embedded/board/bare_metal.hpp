// The interface between the startup code of a processor and bare_metal.cpp.
#pragma once

#include <cstdint>

namespace board {

using Word = std::uint32_t;

enum class SemihostingOp : Word { write_character = 0x03, exit = 0x18 };

/// Each processor defines this.
void call_semihosting(SemihostingOp request, Word argument);

/// Initializes the memory, calls `run`, and exits. It needs a stack and the floating-point unit.
extern "C" [[noreturn]] void start_program();

extern "C" [[noreturn]] void handle_fault();

}  // namespace board
