// Multi-Scale Gated Linear Attention on the CPU: configs, modules, the layer and models.
#pragma once

#include "msgla/core/push_macros.inc"

#include "msgla/backend/cpu/cpu.hpp"
#include "msgla/library.hpp"

#include "msgla/core/pop_macros.inc"
