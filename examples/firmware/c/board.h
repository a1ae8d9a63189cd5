/* What a port supplies. board.c has it for QEMU's 32-bit RISC-V `virt` machine. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

uint64_t board_now(void);
void board_sleep(void *task, uint64_t deadline);
void board_wake(void *task);
void board_random(void *board, uint8_t *bytes, size_t len);

/* The memory that the host maps, or null. */
void *board_window(size_t *len);

void board_print(const char *text);
_Noreturn void board_fail(const char *why);

#endif
