// A plug-in that continues a text. This is its entire interface, and it is C.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Completer Completer;

/// Returns null if there is not enough memory. One thread at a time may use the result.
Completer* completer_create(void);
void completer_destroy(Completer* completer);

/// Reads `prompt`, after all that `completer` has read or written, and writes the next `size` bytes
/// to `text`. Returns null, or an error message that is valid until the next call.
const char* completer_continue(Completer* completer, const char* prompt, char* text, int size);

/// The instruction set that runs on this CPU.
const char* completer_get_instruction_set(void);

#ifdef __cplusplus
}
#endif
