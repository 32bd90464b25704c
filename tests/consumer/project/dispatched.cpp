// msgla_dispatch compiles this whole program for several instruction sets.
#include <cstdio>
#include <cstdlib>
#include <msgla/core/abi.hpp>
#include <string>

namespace {

const std::string name = msgla::abi_name;  // NOLINT(bugprone-throwing-static-initialization)

}  // namespace

int main() {
  std::puts(name.c_str());
#ifdef __x86_64__
  const std::string expected = __builtin_cpu_supports("x86-64-v3") ? "x86_v3" : "x86_sse_sse2";
  if (name != expected) return EXIT_FAILURE;
#endif
  return name.empty() ? EXIT_FAILURE : EXIT_SUCCESS;
}
