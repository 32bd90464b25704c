/* Moves a variant's static initializers and finalizers out of the sections that the loader runs.
   They are compiled for the variant's instruction set, so the dispatcher calls them. */
SECTIONS {
  .data.rel.ro.msgla_dispatch 0 : ALIGN(8) {
    msgla_initializers_begin = .;
    *(SORT_BY_INIT_PRIORITY(.init_array.*)) *(.init_array)
    msgla_initializers_end = .;
    *(SORT_BY_INIT_PRIORITY(.fini_array.*)) *(.fini_array)
    msgla_finalizers_end = .;
  }
}
