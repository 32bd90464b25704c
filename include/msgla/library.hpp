// Everything that does not depend on a backend. Include msgla.hpp or cuda.cuh instead.
#pragma once

#include "msgla/core/push_macros.inc"

#include "msgla/core/config.hpp"
#include "msgla/layer/ablation.hpp"
#include "msgla/layer/initial_values.hpp"
#include "msgla/layer/layer.hpp"
#include "msgla/layer/mutable_weights_view.hpp"
#include "msgla/model/continuations.hpp"
#include "msgla/model/generate.hpp"
#include "msgla/model/generate_batch.hpp"
#include "msgla/model/language_model.hpp"
#include "msgla/model/presets.hpp"
#include "msgla/model/sampler.hpp"
#include "msgla/model/score.hpp"
#include "msgla/model/stack.hpp"
#include "msgla/modules/gla.hpp"
#include "msgla/modules/linear.hpp"
#include "msgla/modules/schedule.hpp"

#include "msgla/core/pop_macros.inc"
