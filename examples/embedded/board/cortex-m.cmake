# What the Cortex-M toolchain files share. Each sets BOARD and board_cpu first.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_CXX_COMPILER arm-none-eabi-g++)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
# -Wno-psabi: a note that GCC before 7.1 passed some arguments differently.
set(CMAKE_CXX_FLAGS_INIT
    "-mcpu=${board_cpu} -mfloat-abi=hard -ffunction-sections -fdata-sections -Wno-psabi")
set(CMAKE_EXE_LINKER_FLAGS_INIT "--specs=nano.specs -Wl,--gc-sections")
