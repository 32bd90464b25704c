#include "mixed.hpp"

#include <msgla/msgla.hpp>

int main() {
  run_layer<msgla::Cpu>();
  run_layer_on_gpu();
}
