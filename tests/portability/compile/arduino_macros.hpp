// The macros of <Arduino.h> and <windows.h> that have the names of functions or of variables.
#pragma once
#pragma GCC system_header

#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define abs(x) ((x) > 0 ? (x) : -(x))
#define round(x) ((x) >= 0 ? (long)((x) + 0.5) : (long)((x) - 0.5))
#define sq(x) ((x) * (x))
#define bit(b) (1UL << (b))
#define word(...) makeWord(__VA_ARGS__)
#define F(text) (reinterpret_cast<const FlashString*>(text))
#define PI 3.1415926535897932384626433832795
#define B0 0
#define B1 1
#define B10 2
#define B11 3
#define near
#define far
