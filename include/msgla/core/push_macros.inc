// Suspends the macros of <Arduino.h> and <windows.h> that are names in this library, in Eigen or in
// the standard library. Each public header includes it first, and pop_macros.inc last.

#pragma push_macro("min")
#undef min
#pragma push_macro("max")
#undef max
#pragma push_macro("abs")
#undef abs
#pragma push_macro("round")
#undef round
#pragma push_macro("bit")
#undef bit
#pragma push_macro("word")
#undef word
#pragma push_macro("F")
#undef F
#pragma push_macro("B0")
#undef B0
#pragma push_macro("B1")
#undef B1
#pragma push_macro("B10")
#undef B10
#pragma push_macro("B11")
#undef B11
#pragma push_macro("PI")
#undef PI
