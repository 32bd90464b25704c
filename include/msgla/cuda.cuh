// Multi-Scale Gated Linear Attention on CUDA: the names of msgla.hpp, without Eigen.
#pragma once

#include "msgla/core/push_macros.inc"

#include "msgla/backend/cuda/cuda.cuh"
#include "msgla/backend/cuda/fp8/backend.cuh"
#include "msgla/library.hpp"

#include "msgla/core/pop_macros.inc"
