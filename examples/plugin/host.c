// usage: host PROMPT. A C program that uses the plug-in.
#include <stdio.h>
#include <stdlib.h>

#include "completer.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: host PROMPT\n", stderr);
    return EXIT_FAILURE;
  }
  char text[64];
  Completer* completer = completer_create();
  const char* error =
      completer ? completer_continue(completer, argv[1], text, sizeof text) : "out of memory";
  if (error) {
    fprintf(stderr, "host: %s\n", error);
  } else {
    printf("%s: %s%.*s\n", completer_get_instruction_set(), argv[1], (int)sizeof text, text);
  }
  completer_destroy(completer);
  return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
