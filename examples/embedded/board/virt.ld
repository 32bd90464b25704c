/* QEMU's RISC-V board has one memory, and starts at its first byte. The lengths are the examples'
   budget. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x80000000, LENGTH = 1200000
  RAM (rw)   : ORIGIN = 0x80200000, LENGTH = 96000
}
REGION_ALIAS("VECTORS", FLASH);

/* The low word of mtime, at 10 MHz. */
timer_counter = 0x0200BFF8;
timer_period_ns = 100;
