/* The MPS3 board with the image AN547: its ITCM, 2 MiB of SRAM in place of flash, and its DTCM.
   The lengths are the examples' budget. */
MEMORY {
  VECTORS (rx) : ORIGIN = 0x00000000, LENGTH = 1K
  FLASH (rx)   : ORIGIN = 0x01000000, LENGTH = 1200000
  RAM (rw)     : ORIGIN = 0x20000000, LENGTH = 96000
}

/* The FPGA's counter, at 20 MHz. */
timer_counter = 0x59302018;
timer_period_ns = 50;
