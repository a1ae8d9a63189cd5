/* One image in RAM, loaded by QEMU. The build script defines RAM_START. */
ENTRY(_start)

SECTIONS
{
    . = RAM_START;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : { *(.data .data.* .sdata .sdata.*) }
    .bss (NOLOAD) : ALIGN(16) {
        __bss_start = .;
        *(.bss .bss.* .sbss .sbss.*)
        . = ALIGN(16);
        __bss_end = .;
    }
    .stacks (NOLOAD) : {
        . += 256K;
        __first_stack_top = .;
        . += 64K;
        __second_stack_top = .;
    }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
