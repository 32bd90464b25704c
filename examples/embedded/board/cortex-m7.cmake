# A Cortex-M7 with its floating-point unit, and no operating system: QEMU's mps2-an500.
set(BOARD mps2)
set(board_cpu cortex-m7)
include("${CMAKE_CURRENT_LIST_DIR}/cortex-m.cmake")
