// The small language models that several test files share.
#pragma once

#include "support/layer_fixture.hpp"

namespace msgla::test {

using UntiedModel = ModelConfig<Tiny, Blocks<2>, Mlp<96>, Vocab<72>>;
using TiedModel = ModelConfig<OddSized, Blocks<2>, Mlp<50>, Vocab<37>, TiedEmbeddings>;

/// With micro-batches of 80 tokens, so that short inputs span several.
template <class C>
using SmallModel = LanguageModel<C, TestBackend, Chunkwise<>, 80>;

}  // namespace msgla::test
