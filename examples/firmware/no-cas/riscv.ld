ENTRY(_start)

SECTIONS
{
    . = 0x80000000;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : { *(.data .data.* .sdata .sdata.*) }
    /* QEMU clears it. */
    .bss : { *(.bss .bss.* .sbss .sbss.*) }
    __stack_top = ALIGN(16) + 16K;
    /DISCARD/ : { *(.eh_frame) }
}
