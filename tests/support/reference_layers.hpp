// The layer configs of the reference data, which the paper's code generated.
#pragma once

#include "support/layer_fixture.hpp"

namespace msgla::test {

template <class... Options>
using Small = Config<Hidden<64>, Options...>;

using Ungated = Small<FeatureMap<Activation::relu>, NoOutputGate, NoNormWeight>;
using Clamped = Small<ClampMin<-0.5>>;

/// Calls visit(config, name).
template <class Visit>
void for_each_reference_layer(Visit visit) {
  for (const char* name : {"s124", "holes", "left_padding", "right_padding", "strong_decay"}) {
    visit(Tiny{}, name);
  }
  visit(Small<Scales<1>>{}, "s1");
  visit(Small<Scales<1, 2>>{}, "s12");
  visit(Small<Scales<1, 4>>{}, "s14");
  visit(Small<Scales<2, 4>>{}, "s24");
  visit(Small<Scales<1, 2, 4, 8>>{}, "s1248");
  visit(OddSized{}, "odd_sizes");
  visit(Clamped{}, "clamped");
  visit(Small<MeanFusion>{}, "mean_fusion");
  visit(WithShortConv{}, "short_conv");
  visit(Ungated{}, "bare");
}

}  // namespace msgla::test
