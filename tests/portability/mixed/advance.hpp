// The interface between files that are compiled with different options.
#pragma once

#include <cstddef>
#include <msgla/msgla.hpp>
#include <msgla/threads.hpp>

using Shape = msgla::ModelConfig<msgla::Config<msgla::Hidden<32>, msgla::Scales<1, 2>>,
                                 msgla::Blocks<1>, msgla::Mlp<32>>;

/// Runs a Stack on `rows`, in place, and returns its file's `abi_name`. `weights` are the packed
/// InitialValues, for a file without a heap.
using Advance = const char*(const std::byte* weights, msgla::State<Shape>& state,
                            msgla::Rows<float> rows, msgla::ThreadPool& pool);

// advance.cpp defines the one that its macro ADVANCE names.
Advance advance_sse2, advance_avx2, advance_avx512, advance_no_heap, advance_dispatched;
