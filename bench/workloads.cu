// The workloads, compiled as CUDA.
#include "workloads.cpp"  // NOLINT(bugprone-suspicious-include)
