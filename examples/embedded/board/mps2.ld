/* The MPS2 board has 4 MiB of each memory. These lengths are the examples' budget. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 1200000
  RAM (rw)   : ORIGIN = 0x20000000, LENGTH = 96000
}
REGION_ALIAS("VECTORS", FLASH);

/* The FPGA's counter, at 25 MHz. */
timer_counter = 0x40028018;
timer_period_ns = 40;
