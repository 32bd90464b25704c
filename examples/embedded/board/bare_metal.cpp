// board.hpp without an operating system. Text and the exit status go through semihosting. No system
// call has a stub, so a program that needs a heap does not link.
#include "bare_metal.hpp"

#include <algorithm>
#include <cstdint>
#include <span>

#include "board.hpp"

namespace board {

using Constructor = void (*)();

// From the linker scripts. The value of timer_period_ns is its address.
extern "C" Word stack_start[], stack_end[], data_start[], data_end[], data_image[], bss_start[],
    bss_end[];
extern "C" Constructor constructors_start[], constructors_end[];
extern "C" const volatile Word timer_counter;
extern "C" const char timer_period_ns[];

namespace {

constexpr Word stack_canary = 0xC5C5C5C5;

[[noreturn]] void exit_program(bool success) {
  constexpr Word application_exit = 0x20026;
  constexpr Word run_time_error = 0x20023;
  for (;;) call_semihosting(SemihostingOp::exit, success ? application_exit : run_time_error);
}

/// Fills the stack below this function's frame, which is smaller than `frame_words`.
[[gnu::noinline]] void fill_unused_stack() {
  constexpr int frame_words = 16;
  const Word* end = static_cast<const Word*>(__builtin_frame_address(0)) - frame_words;
  for (volatile Word* word = stack_start; word < end; ++word) *word = stack_canary;
}

}  // namespace

void start_program() {
  fill_unused_stack();
  std::copy_n(data_image, data_end - data_start, data_start);
  std::fill(bss_start, bss_end, 0);
  for (const Constructor construct : std::span(constructors_start, constructors_end)) construct();
  const bool success = run();
  const Word* high_water_mark =
      std::find_if(stack_start, stack_end, [](Word word) { return word != stack_canary; });
  print("stack: ", (stack_end - high_water_mark) * sizeof(Word), " bytes");
  exit_program(success && high_water_mark != stack_start);
}

void handle_fault() {
  print("the processor has faulted");
  exit_program(false);
}

void write(std::string_view text) {
  for (const char& character : text) {
    call_semihosting(SemihostingOp::write_character, reinterpret_cast<Word>(&character));
  }
}

std::uint32_t get_time_ns() { return timer_counter * reinterpret_cast<Word>(timer_period_ns); }

}  // namespace board

/// msgla calls this after its error handler. The C library's version would link signals and malloc.
extern "C" void abort() { board::exit_program(false); }
