// The training workloads, compiled as CUDA.
#include "training_workloads.cpp"  // NOLINT(bugprone-suspicious-include)
