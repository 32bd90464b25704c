// The score of a recalled answer.
#include "../../examples/lm/word_f1.hpp"

#include <doctest/doctest.h>

TEST_CASE("word F1 ignores case, punctuation, articles and order, and counts repeats") {
  CHECK(lm::compute_word_f1(" The Admiral\tBenbow.", "benbow, an admiral") == 1);
  CHECK(lm::compute_word_f1("o'clock", "oclock") == 1);
  CHECK(lm::compute_word_f1("sea sea sea", "sea") == 0.5);
  CHECK(lm::compute_word_f1("", "sea") == 0);
  CHECK(lm::compute_word_f1("the", "!") == 1);
}

TEST_CASE("word F1 ignores the case of any script, or names the library that it lacks") {
#ifdef LM_HAS_UTF8PROC
  CHECK(lm::compute_word_f1("ÉMILE\u00a0ΣΟΦΊΑ", "émile σοφία") == 1);
  CHECK(lm::compute_word_f1("émile", "èmile") == 0);
#else
  CHECK(lm::compute_word_f1("émile sea sky", "sea") == 0.5);
  CHECK_THROWS_WITH(lm::compute_word_f1("sea", "émile"), doctest::Contains("need utf8proc"));
#endif
}
