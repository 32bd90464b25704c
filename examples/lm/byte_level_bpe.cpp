// Linked where PCRE2 and utf8proc are installed.
#include <msgla/byte_level_bpe.hpp>
