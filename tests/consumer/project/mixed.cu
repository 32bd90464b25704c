#include <msgla/cuda.cuh>

#include "mixed.hpp"

void run_layer_on_gpu() { run_layer<msgla::Cuda>(); }
