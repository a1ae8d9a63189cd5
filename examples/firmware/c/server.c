/* A whole device in C: it answers `ringfab pingpong --window FILE`. */
#include <ringfab.h>

#include "board.h"

#define BUFFERS 4
#define BUFFER_BYTES 65536

/* Bits 32 to 39 of a pingpong tag. The answer is of the next kind. */
enum { HELLO = 1, PING = 3, STREAM = 5, STREAM_END = 6 };

static RINGFAB_MEMORY(memory, RINGFAB_ENDPOINT_BYTES);
static uint8_t buffers[BUFFERS][BUFFER_BYTES];
static ringfab_endpoint *endpoint;

static int32_t check(int32_t result) {
    if (result < 0)
        board_fail(ringfab_error_name(result));
    return result;
}

static void receive_into(void *buffer) {
    const ringfab_request anything = {.peer = RINGFAB_ANY, .flags = RINGFAB_TAGGED, .ignore = UINT64_MAX};
    check(ringfab_receive(endpoint, &anything, buffer, BUFFER_BYTES));
}

/* Whether a message holds the pattern that pingpong gives its number. */
static bool is_intact(const uint8_t *bytes, size_t len, uint32_t number) {
    const uint64_t odd = 0x9e3779b97f4a7c15;
    uint64_t word = ((uint64_t)len << 32 ^ number) * odd;
    for (size_t at = 0; at < len; at++) {
        word += at % 8 == 0 ? odd : 0;
        if (bytes[at] != (uint8_t)(word >> at % 8 * 8))
            return false;
    }
    return true;
}

/* Sends the answer from the message's own buffer, and says whether there is one. */
static bool answer(const ringfab_completion *message) {
    static bool is_damaged;
    const uint64_t offer[3] = {BUFFER_BYTES}; /* The longest message, and no region. */
    uint8_t kind = (uint8_t)(message->tag >> 32);
    size_t len = message->len;

    if (kind == STREAM || kind == STREAM_END)
        is_damaged |= !is_intact(message->buffer, len, (uint32_t)message->tag);
    if (kind == HELLO) {
        len = sizeof offer;
        __builtin_memcpy(message->buffer, offer, len);
    } else if (kind == STREAM_END) {
        len = is_damaged;
        is_damaged = false;
    } else if (kind != PING) {
        return false;
    }
    const ringfab_request back = {.peer = message->source, .flags = RINGFAB_TAGGED, .tag = message->tag + (1ull << 32)};
    return ringfab_send(endpoint, &back, message->buffer, len) == RINGFAB_OK;
}

int main(void) {
    static const ringfab_hooks hooks = {.now = board_now, .sleep = board_sleep, .wake = board_wake};
    check(ringfab_init(&hooks));

    ringfab_endpoint_config config = {.address = {10, 0, 2, 15}, .port = 7000, .random = board_random};
    config.window = board_window(&config.window_bytes);
    config.poll_interval = 20000; /* This host has no doorbell to ring. */
    check(ringfab_endpoint_open(memory, sizeof memory, &config, &endpoint));

    for (int index = 0; index < BUFFERS; index++)
        receive_into(buffers[index]);
    board_print("ready\n");

    /* Each buffer goes round: it takes a message, carries the answer, and is posted again. */
    for (;;) {
        ringfab_completion done;
        check(ringfab_endpoint_wait(endpoint, &done, NULL, RINGFAB_FOREVER));
        bool is_message = done.status == RINGFAB_OK && (done.flags & RINGFAB_RECEIVE);
        if (!is_message || !answer(&done))
            receive_into(done.buffer);
    }
}
