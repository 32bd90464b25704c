// The paper's models.
#pragma once

#include "msgla/core/config.hpp"

namespace msgla::presets {

/// Four heads, split evenly over the scales; 24 blocks; an untied vocabulary of 32,000.
template <int HiddenSize, int... S>
using Paper = ModelConfig<Config<Hidden<HiddenSize>, Scales<S...>>, Blocks<24>, Vocab<32000>>;

using Gla340M = Paper<1024, 1>;
using MsGla340M = Paper<1024, 1, 2, 4>;
using MsGla340M_12 = Paper<1024, 1, 2>;
using MsGla340M_14 = Paper<1024, 1, 4>;
using MsGla340M_24 = Paper<1024, 2, 4>;
using MsGla340M_1248 = Paper<1024, 1, 2, 4, 8>;
using MsGla1B = Paper<2048, 1, 2, 4>;

}  // namespace msgla::presets
