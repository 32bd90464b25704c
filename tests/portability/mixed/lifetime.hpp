#pragma once

#include <cstdio>

/// Its initializer is dynamic. The program must have one copy, initialized once.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): printf does not throw
inline int shared_value = std::printf("[initialize]");

void increment_shared_value();
