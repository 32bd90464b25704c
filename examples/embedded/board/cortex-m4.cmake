# A Cortex-M4 with its floating-point unit, and no operating system: QEMU's mps2-an386.
set(BOARD mps2)
set(board_cpu cortex-m4)
include("${CMAKE_CURRENT_LIST_DIR}/cortex-m.cmake")
