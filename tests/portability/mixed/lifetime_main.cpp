#include <cstdio>

#include "lifetime.hpp"

int main() {
  increment_shared_value();
  std::printf("[main %d]", shared_value);
}
