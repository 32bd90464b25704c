// The kernels of lm on the CPU.
#include <msgla/msgla.hpp>
#include <span>

#include "engine_impl.hpp"
#include "model_config.hpp"

template class lm::Engine<lm::Config, LM_BACKEND_TYPE>;

#ifndef LM_INFERENCE_ONLY
template msgla::TrainingReport lm::run_training_step(msgla::Trainer<lm::Config, LM_BACKEND_TYPE>&,
                                                     std::span<const msgla::Token>);
#endif
