# A 32-bit RISC-V core with single-precision floating point, and no operating system: QEMU's virt.
set(BOARD virt)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR riscv32)
set(CMAKE_CXX_COMPILER riscv64-unknown-elf-g++)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_CXX_FLAGS_INIT "-march=rv32imafc -mabi=ilp32f --specs=picolibcpp.specs \
-ffunction-sections -fdata-sections -fno-threadsafe-statics")

# Debian has no C++ library for this compiler. msgla links nothing from one, so it takes the headers
# of the same GCC release for 32-bit Arm, from libstdc++-arm-none-eabi-dev.
file(GLOB board_headers /usr/include/newlib/c++/* /usr/include/newlib/c++/*/arm-none-eabi)
foreach(directory IN LISTS board_headers)
  string(APPEND CMAKE_CXX_FLAGS_INIT " -isystem ${directory}")
endforeach()
set(CMAKE_EXE_LINKER_FLAGS_INIT "-nodefaultlibs -Wl,--no-warn-rwx-segments")
set(CMAKE_CXX_STANDARD_LIBRARIES "-lc -lgcc")
