// CONFIG comes from CMakeLists.txt.
#include "msgla/core/config.hpp"

using namespace msgla;

static_assert(CONFIG::hidden > 0 && CONFIG::depth > 0);  // a config is checked when it is used
