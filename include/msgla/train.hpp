// Training: gradients and the paper's optimizer. For CUDA in a .cu file, and otherwise for the CPU.
#pragma once

#include "msgla/core/push_macros.inc"

#ifdef __CUDACC__
#include "msgla/backend/cuda/fp8/training.cuh"
#include "msgla/cuda.cuh"
#else
#include "msgla/backend/cpu/training.hpp"
#include "msgla/msgla.hpp"
#endif

#include "msgla/train/adamw.hpp"
#include "msgla/train/language_model.hpp"
#include "msgla/train/layer.hpp"
#include "msgla/train/modules.hpp"
#include "msgla/train/stack.hpp"
#include "msgla/train/trainer.hpp"

#include "msgla/core/pop_macros.inc"
