// A state pool requires the heap.
#include "msgla/msgla.hpp"

int get_state_count() { return msgla::States<msgla::Config<msgla::Hidden<64>>>(2).size(); }
