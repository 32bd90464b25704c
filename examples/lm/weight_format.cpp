// usage: lm_weight_format DIRECTORY. Prints the default of --weights for a model on the CPU.
#include <cstdlib>
#include <exception>
#include <iostream>
#include <msgla/io/stored_format.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw msgla::Error("expected one argument, the model's directory");
  std::cout << get_format_name(msgla::read_weight_format(argv[1])) << '\n';
} catch (const std::exception& error) {
  std::cerr << "lm_weight_format: " << error.what() << '\n';
  return EXIT_FAILURE;
}
