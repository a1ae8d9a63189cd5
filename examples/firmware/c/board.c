/* QEMU's 32-bit RISC-V `virt` machine, with one task and no C library. */
#include "board.h"

#include <ringfab.h>
#include <stdbool.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

#define TEST_DEVICE 0x00100000u
#define WALL_CLOCK 0x00101000u
#define TIMER_COMPARE 0x02004000u
#define TIMER 0x0200bff8u
#define PCI_CONFIG 0x30000000u
#define PCI_MEMORY 0x40000000u
#define IVSHMEM 0x11101af4u
#define NANOSECONDS_PER_TICK 100

/* The second hart stays parked. The timer's interrupt ends a WFI, and runs no handler. */
__asm__(".pushsection .text.start, \"ax\"\n"
        ".option push\n"
        ".option arch, +zicsr\n"
        ".global _start\n"
        "_start: csrr t0, mhartid\n"
        "        bnez t0, 3f\n"
        "        la t0, trap\n"
        "        csrw mtvec, t0\n"
        "        li t0, 128\n"
        "        csrw mie, t0\n"
        "        la sp, __first_stack_top\n"
        "        la t0, __bss_start\n"
        "        la t1, __bss_end\n"
        "1:      bgeu t0, t1, 2f\n"
        "        sw zero, (t0)\n"
        "        addi t0, t0, 4\n"
        "        j 1b\n"
        "2:      call main\n"
        "3:      wfi\n"
        "        j 3b\n"
        ".option pop\n"
        ".popsection");

__attribute__((used, aligned(4))) static void trap(void) {
    board_fail("a trap");
}

uint64_t board_now(void) {
    uint32_t high, low;
    do {
        high = REGISTER(TIMER + 4);
        low = REGISTER(TIMER);
    } while (high != REGISTER(TIMER + 4));
    return ((uint64_t)high << 32 | low) * NANOSECONDS_PER_TICK;
}

static volatile bool is_woken;

/* No handler runs, so no wake can fall between the look at the flag and the halt. */
void board_sleep(void *task, uint64_t deadline) {
    (void)task;
    uint64_t ticks = deadline / NANOSECONDS_PER_TICK + 1;
    REGISTER(TIMER_COMPARE + 4) = (uint32_t)(ticks >> 32);
    REGISTER(TIMER_COMPARE) = (uint32_t)ticks;
    if (!is_woken)
        __asm__ volatile("wfi" ::: "memory");
    is_woken = false;
}

void board_wake(void *task) {
    (void)task;
    is_woken = true;
}

#ifdef RINGFAB_NEEDS_CRITICAL
/* One core calls the library, so it is enough to mask its interrupts. */
#define CSR(instruction) ".option push\n.option arch, +zicsr\n" instruction "\n.option pop"

uint32_t ringfab_critical_enter(void) {
    uint32_t status;
    __asm__ volatile(CSR("csrrci %0, mstatus, 8") : "=r"(status)::"memory");
    return status & 8;
}

void ringfab_critical_exit(uint32_t state) {
    __asm__ volatile(CSR("csrs mstatus, %0")::"r"(state) : "memory");
}
#endif

/* The wall clock differs after every reset. It can be guessed, so a board with secret keys needs more. */
void board_random(void *board, uint8_t *bytes, size_t len) {
    static uint32_t state;
    (void)board;
    while (len--) {
        state = (state ^ REGISTER(WALL_CLOCK)) * 1664525 + 1013904223;
        *bytes++ = (uint8_t)(state >> 24);
    }
}

/* Finds the `ivshmem-plain` device, and places its BARs. */
void *board_window(size_t *len) {
    for (uintptr_t device = PCI_CONFIG; device < PCI_CONFIG + (32 << 15); device += 1 << 15) {
        if (REGISTER(device) != IVSHMEM)
            continue;
        REGISTER(device + 0x18) = UINT32_MAX;
        *len = -(REGISTER(device + 0x18) & ~0xfu);
        REGISTER(device + 0x18) = PCI_MEMORY;
        REGISTER(device + 0x1c) = 0;
        REGISTER(device + 0x10) = PCI_MEMORY + *len;
        REGISTER(device + 4) = 2; /* Answer memory accesses. */
        return (void *)PCI_MEMORY;
    }
    return NULL;
}

static uintptr_t semihost(uintptr_t operation, const void *argument) {
    register uintptr_t result __asm__("a0") = operation;
    register const void *block __asm__("a1") = argument;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\n"
                     "slli zero, zero, 0x1f\nebreak\nsrai zero, zero, 7\n.option pop"
                     : "+r"(result)
                     : "r"(block)
                     : "memory");
    return result;
}

/* To QEMU's standard output. */
void board_print(const char *text) {
    enum { OPEN = 1, WRITE = 5, FOR_WRITING = 4 };
    static uintptr_t output;
    size_t len = 0;
    while (text[len])
        len++;
    if (!output)
        output = semihost(OPEN, (uintptr_t[]){(uintptr_t) ":tt", FOR_WRITING, 3});
    semihost(WRITE, (uintptr_t[]){output, (uintptr_t)text, len});
}

void board_fail(const char *why) {
    board_print(why);
    board_print("\n");
    for (;;)
        REGISTER(TEST_DEVICE) = 1 << 16 | 0x3333; /* Exit with status 1. */
}
