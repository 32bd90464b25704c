// Instantiates every member function of the types that are outside the namespace MSGLA_ABI.
// To save a compilation, it also checks that the headers suspend and restore Arduino's macros.
#include "arduino_macros.hpp"

#include <msgla/core/config.hpp>
#include <msgla/msgla.hpp>
#include <msgla/threads.hpp>

#if !defined(min) || !defined(max) || !defined(abs) || !defined(round) || !defined(B1)
#error "a macro was not restored"
#endif

using namespace msgla;
using Large = Config<Hidden<512>>;

template struct msgla::Rows<float>;
template class msgla::Buffer<float, HostMemory>;

template <class States>
void copy_and_move(States& states) {
  States copy = states;
  States moved = std::move(copy);
  states = moved;
  states = std::move(moved);
}

void use_common_types(WeightsView<Large> weights, std::span<std::byte> saved) {
  State<Config<Hidden<16>>> small_state;
  State<Large> state;
  States<Large> states(2);
  copy_and_move(small_state);
  copy_and_move(state);
  copy_and_move(states);
  state.reset();
  state.save(saved, weights);
  state.load(saved, weights);
  static_cast<void>(State<Large>::can_load(saved, weights));
  states.reset();
  states.reset(0);
  states.fork(0, 1);
  states.snapshot(0, state);
  states.restore(0, state);
  states.save(0, saved, weights);
  states.load(0, saved, weights);
  [[maybe_unused]] const std::array<StatesView<Large>, 2> views{state, states};

  ThreadPool pool{2};
  const auto task = [](int /*index*/) {};
  pool.run(pool.size(), TaskRef(&task));
}
