/* The sections of every board, in the regions VECTORS, FLASH and RAM of its own script. */
ENTRY(reset)

SECTIONS {
  .vectors : { KEEP(*(.vectors)) } > VECTORS
  .text : { *(.text*) } > FLASH
  .rodata : { *(.rodata* .srodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .init_array : {
    constructors_start = .;
    KEEP(*(SORT(.init_array.*) .init_array))
    constructors_end = .;
  } > FLASH

  /* First in RAM, so that an overflow cannot reach the data. */
  .stack (NOLOAD) : { stack_start = .; . += 8K; stack_end = .; } > RAM
  .data : ALIGN(4) { data_start = .; *(.data* .sdata*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
  data_image = LOADADDR(.data);
  .bss (NOLOAD) : { bss_start = .; *(.bss* .sbss* COMMON) . = ALIGN(4); bss_end = .; } > RAM
}
