// What the standard library cannot do with files. Each operating system defines:
//
//   open_stream(path, for_writing)  a binary stream that child processes do not inherit
//   seek_stream(stream, offset)     also beyond 2 GiB
//   sync_stream(stream)             returns once its data are on the disk
//   map_stream(stream, size)        its first `size` bytes, read-only and aligned to a page
//   Directory(path)                 with is_open(), sync() and try_lock()
//
// On failure, each sets errno, and returns false or null. try_lock() is false only if another
// Directory holds the lock: a file system without locks is not an error.
#pragma once

#ifdef _WIN32
#include "msgla/io/system/windows.hpp"
#else
#include "msgla/io/system/posix.hpp"
#endif
