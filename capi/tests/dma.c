/* An engine that copies when it is polled, under a device that serves the host of `examples/dma.rs`. */
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#define LEN (256 << 10)
#define BUS_START 0x100000000
#define HOST_BYTES (4 << 20)
#define REQUEST(...) (&(ringfab_request){__VA_ARGS__})

static ringfab_endpoint *endpoint;
static struct { uint8_t *host, *from, *to; size_t left, moved; int stops, cleans, invalidates; } engine;

static void start(void *board, bool to_host, void *local, uint64_t host, size_t len) {
    HOLDS(board == &engine && engine.left == 0 && len <= 10000 && host >= BUS_START && host - BUS_START + len <= HOST_BYTES);
    uint8_t *far = engine.host + (host - BUS_START);
    engine.from = to_host ? local : far, engine.to = to_host ? far : local, engine.left = len;
}

static int32_t poll_engine(void *) {
    size_t len = engine.left < 6000 ? engine.left : 6000;
    memcpy(engine.to, engine.from, len);
    engine.from += len, engine.to += len, engine.left -= len, engine.moved += len;
    return engine.left ? RINGFAB_DMA_RUNNING : RINGFAB_DMA_DONE;
}

static void stop(void *) { engine.left = 0, engine.stops++; }
static void clean(void *, const void *, size_t) { engine.cleans++; }
static void invalidate(void *, const void *start, size_t len) { HOLDS(((uintptr_t)start | len) % 64 == 0), engine.invalidates++; }
static void random_bytes(void *, uint8_t *bytes, size_t len) { memset(bytes, 7, len); }

static void *share(size_t bytes, char path[static 64]) {
    int file = memfd_create("dma", 0);
    OK(ftruncate(file, bytes));
    snprintf(path, 64, "/proc/self/fd/%d", file);
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static ringfab_completion finish(int32_t posted) {
    ringfab_completion done;
    OK(posted);
    for (int32_t ended = 0; !ended;) {
        ended = ringfab_endpoint_poll(endpoint, &done);
        HOLDS(ended >= 0);
        OK(ringfab_region_hold(endpoint, 1));
    }
    OK(done.status);
    return done;
}

static void invert(uint8_t *bytes) {
    for (size_t at = 0; at < LEN; at++)
        bytes[at] = ~bytes[at];
}

void test_dma(const char *ringfab) {
    static uint8_t region[LEN], buffer[LEN];
    static void *memory;
    char window[64], host_memory[64], program[4096];
    ringfab_dma hooks = {.start = start, .poll = poll_engine, .stop = stop, .clean = clean, .cache_line = 64,
                         .longest = 10000, .timeout = RINGFAB_FOREVER};
    ringfab_endpoint_config config = {.window = share(1 << 20, window), .window_bytes = 1 << 20, .address = {10, 0, 2, 15},
                                      .port = 7000, .board = &engine, .random = random_bytes, .dma = &hooks};
    memory = take_memory(RINGFAB_ENDPOINT_BYTES), engine.host = share(HOST_BYTES, host_memory);
    FAILS(ringfab_endpoint_open(memory, RINGFAB_ENDPOINT_BYTES, &config, &endpoint), NULL);
    hooks.invalidate = invalidate, hooks.alignment = 3;
    FAILS(ringfab_endpoint_open(memory, RINGFAB_ENDPOINT_BYTES, &config, &endpoint), INVALID);
    hooks.alignment = 0;
    OK(ringfab_endpoint_open(memory, RINGFAB_ENDPOINT_BYTES, &config, &endpoint));
    IS(engine.stops, 1);
    OK(ringfab_region_open(endpoint, region, LEN, RINGFAB_REMOTE_READ | RINGFAB_REMOTE_WRITE, &(uint64_t){1}));
    FAILS(ringfab_region_hold(endpoint, 2), NOT_FOUND);

    pid_t host;
    snprintf(program, sizeof program, "%.*s/examples/dma", (int)(strrchr(ringfab, '/') - ringfab), ringfab);
    OK(posix_spawn(&host, program, NULL, NULL, (char *[]){"dma", window, host_memory, NULL}, environ));
    uint64_t peer = finish(ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, .tag = 1, .flags = RINGFAB_TAGGED), buffer, LEN)).source;
    invert(buffer);
    finish(ringfab_send(endpoint, REQUEST(peer, .tag = 1, .flags = RINGFAB_TAGGED), buffer, LEN));
    uint64_t key = finish(ringfab_receive(endpoint, REQUEST(peer, .tag = 2, .flags = RINGFAB_TAGGED), NULL, 0)).data;
    finish(ringfab_read(endpoint, REQUEST(peer), buffer, LEN, key, 0));
    invert(buffer);
    finish(ringfab_write(endpoint, REQUEST(peer), buffer, LEN, key, LEN));
    finish(ringfab_send(endpoint, REQUEST(peer, .tag = 2, .flags = RINGFAB_TAGGED), NULL, 0));

    int status;
    while (waitpid(host, &status, WNOHANG) == 0)
        IS(ringfab_endpoint_poll(endpoint, &(ringfab_completion){0}), 0);
    HOLDS(status == 0 && engine.moved == 6 * LEN && engine.cleans && engine.invalidates);
    OK(ringfab_endpoint_close(endpoint));
}
