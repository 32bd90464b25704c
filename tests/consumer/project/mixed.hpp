// One template for both halves of a program that has a C++ file and a CUDA file.
#pragma once

#include <msgla/library.hpp>

template <msgla::Backend B>
void run_layer() {
  using Tiny = msgla::Config<msgla::Hidden<64>>;
  const msgla::Weights<Tiny, B> weights{msgla::InitialValues{}};
  msgla::Layer<Tiny, B> layer{weights};
  msgla::State<Tiny, B> state;
  msgla::BufferOn<B, typename B::Scalar> token(Tiny::hidden);
  layer.forward(state, token.span(), token.span());
  layer.backend().wait();
}

void run_layer_on_gpu();
