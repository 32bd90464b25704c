# A Cortex-M55 with Helium, and no operating system: QEMU's mps3-an547.
set(BOARD mps3)
set(board_cpu cortex-m55)
include("${CMAKE_CURRENT_LIST_DIR}/cortex-m.cmake")
