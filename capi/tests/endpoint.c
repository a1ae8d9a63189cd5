/* An endpoint that talks to itself, and to a host's process through a file. */
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#define REQUEST(...) (&(ringfab_request){__VA_ARGS__})
#define WINDOW_BYTES 65536

static ringfab_endpoint *endpoint;
static uint64_t myself;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct { int barriers, cleans, invalidates, doorbells; } calls;

static void random_bytes(void *board, uint8_t *bytes, size_t len) {
    HOLDS(board == &mutex);
    while (len--)
        *bytes++ = (uint8_t)rand();
}

static void lock(void *board) { OK(pthread_mutex_lock(board)); }
static void unlock(void *board) { OK(pthread_mutex_unlock(board)); }
static void barrier(void *) { calls.barriers++, atomic_thread_fence(memory_order_seq_cst); }
static void clean(void *, const void *, size_t) { calls.cleans++; }
static void invalidate(void *, const void *, size_t) { calls.invalidates++; }
static void ring_doorbell(void *) { calls.doorbells++; }

/* With no poll interval, a lost wake-up hangs. */
static ringfab_endpoint_config usual(void) {
    static uint32_t window[WINDOW_BYTES / 4];
    return (ringfab_endpoint_config){.window = window, .window_bytes = WINDOW_BYTES, .address = {10, 0, 2, 15},
                                     .port = 7000, .poll_interval = RINGFAB_FOREVER, .board = &mutex,
                                     .random = random_bytes, .lock = lock, .unlock = unlock};
}

static int32_t try_open(ringfab_endpoint_config config) {
    static void *memory;
    memory = memory ? memory : take_memory(RINGFAB_ENDPOINT_BYTES);
    return ringfab_endpoint_open(memory, RINGFAB_ENDPOINT_BYTES, &config, &endpoint);
}

/* The operation with this context, once `count` have ended. */
static ringfab_completion finish(int count, uint64_t context) {
    ringfab_completion done, wanted = {.context = ~context};
    while (count--) {
        IS(ringfab_endpoint_wait(endpoint, &done, &main_task, RINGFAB_FOREVER), 1);
        if (done.context == context)
            wanted = done;
    }
    HOLDS(wanted.context == context);
    return wanted;
}

#define REFUSES(field, value, error)                                                                                   \
    do {                                                                                                               \
        ringfab_endpoint_config config = usual();                                                                      \
        config.field = value;                                                                                          \
        FAILS(try_open(config), error);                                                                                \
    } while (0)

static void a_bad_config_is_refused(void) {
    REFUSES(window_bytes, 1023, TOO_SMALL);
    REFUSES(window, (char *)config.window + 2, MISALIGNED);
    REFUSES(port, 0, INVALID);
    ringfab_endpoint_config config = usual();
    FAILS(ringfab_endpoint_open(take_memory(64), 64, &config, &endpoint), TOO_SMALL);
    config.unlock = NULL;
    FAILS(try_open(config), NULL);
    config = usual(), config.random = NULL;
    FAILS(try_open(config), NULL);
    config = usual(), config.window = NULL;
    FAILS(try_open(config), NULL);
}

static void bad_requests_are_refused(void) {
    static char bytes[RINGFAB_CELLS * 64 + 1];
    FAILS(ringfab_send(endpoint, NULL, bytes, 1), NULL);
    FAILS(ringfab_send(endpoint, REQUEST(.peer = myself), NULL, 1), NULL);
    FAILS(ringfab_send(endpoint, REQUEST(.peer = myself), bytes, SIZE_MAX), INVALID);
    FAILS(ringfab_send(endpoint, REQUEST(.peer = myself, .tag = 1), bytes, 1), INVALID);
    FAILS(ringfab_send(endpoint, REQUEST(.peer = myself, .flags = RINGFAB_SEND), bytes, 1), INVALID);
    FAILS(ringfab_send(endpoint, REQUEST(.peer = 99), bytes, 1), UNKNOWN_ADDRESS);
    FAILS(ringfab_inject(endpoint, REQUEST(.peer = myself), bytes, sizeof bytes), TOO_LONG);
    FAILS(ringfab_endpoint_count(endpoint, RINGFAB_SEND | RINGFAB_RECEIVE, NULL), INVALID);
    FAILS(ringfab_endpoint_poll(endpoint, NULL), NULL);
}

static void messages_carry_tags_and_data_and_are_counted(void) {
    static const char text[] = "a constant message";
    char buffer[64];
    uint64_t value, errors;
    ringfab_counter *received = new_counter();
    OK(ringfab_endpoint_count(endpoint, RINGFAB_RECEIVE, received));
    OK(ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, 1, .tag = 0x70, .ignore = 0xf, .flags = RINGFAB_TAGGED), buffer, 64));
    uint32_t flags = RINGFAB_TAGGED | RINGFAB_HAS_DATA;
    OK(ringfab_send(endpoint, REQUEST(myself, 2, .tag = 0x77, .data = 5, .flags = flags | RINGFAB_FENCE), text, sizeof text));
    ringfab_completion done = finish(2, 1);
    HOLDS(done.status == RINGFAB_OK && done.flags == (flags | RINGFAB_RECEIVE) && done.tag == 0x77 && done.data == 5);
    HOLDS(done.source == myself && done.buffer == buffer && done.len == sizeof text && !strcmp(buffer, text));

    OK(ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, 3), buffer, 4));
    OK(ringfab_inject(endpoint, REQUEST(.peer = myself), text, 10));
    done = finish(1, 3);
    HOLDS(done.status == RINGFAB_ERROR_TRUNCATED && done.len == 4 && done.overflow == 6);
    OK(ringfab_endpoint_count(endpoint, RINGFAB_RECEIVE, NULL));

    OK(ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, 4), NULL, 0));
    OK(ringfab_send(endpoint, REQUEST(myself, 5, .flags = RINGFAB_UNTIL_DELIVERED), buffer, 0));
    HOLDS(finish(2, 5).buffer == buffer);
    OK(ringfab_counter_read(received, &value, &errors));
    HOLDS(value == 1 && errors == 1);
}

static void a_full_endpoint_is_busy_until_operations_are_cancelled(void) {
    uint64_t posted = 0;
    int32_t result;
    while ((result = ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, posted), NULL, 0)) == RINGFAB_OK)
        posted++;
    FAILS(result, BUSY);
    HOLDS(posted == RINGFAB_OPERATIONS / 5 * 4);
    while (posted--) {
        OK(ringfab_cancel(endpoint, posted));
        FAILS(finish(1, posted).status, CANCELED);
    }
    FAILS(ringfab_cancel(endpoint, 0), NOT_FOUND);
}

static void a_region_is_written_and_read(void) {
    char region[16] = {0}, back[4];
    uint64_t key = RINGFAB_RANDOM_KEY, writes;
    ringfab_counter *counter = new_counter();
    FAILS(ringfab_region_open(endpoint, region, 16, 0, &key), INVALID);
    OK(ringfab_region_open(endpoint, region, 16, RINGFAB_REMOTE_READ | RINGFAB_REMOTE_WRITE, &key));
    FAILS(ringfab_region_open(endpoint, back, 4, RINGFAB_REMOTE_READ, &key), EXISTS);
    OK(ringfab_region_count(endpoint, key, RINGFAB_REMOTE_WRITE, counter));
    OK(ringfab_write(endpoint, REQUEST(myself, 1, .data = 9, .flags = RINGFAB_HAS_DATA), "abc", 4, key, 8));
    ringfab_completion done = finish(2, 0);
    HOLDS((done.flags & RINGFAB_REMOTE_WRITE) && done.data == 9 && done.buffer == NULL);
    OK(ringfab_read(endpoint, REQUEST(myself, 2), back, 4, key, 8));
    OK(finish(1, 2).status);
    OK(ringfab_counter_read(counter, &writes, NULL));
    HOLDS(!strcmp(region + 8, "abc") && !strcmp(back, "abc") && writes == 1);
    OK(ringfab_read(endpoint, REQUEST(myself, 3), back, 4, key, 13));
    FAILS(finish(1, 3).status, BAD_RANGE);
    OK(ringfab_region_count(endpoint, key, RINGFAB_REMOTE_WRITE, NULL));
    OK(ringfab_region_close(endpoint, key));
    FAILS(ringfab_region_close(endpoint, key), NOT_FOUND);
}

static void *take_one(void *context) {
    ((struct task *)context)->result = ringfab_endpoint_wait(endpoint, &(ringfab_completion){0}, context, RINGFAB_FOREVER);
    return NULL;
}

static void *take_any(void *context) {
    struct task *task = context;
    uint64_t member = 0;
    int32_t count = ringfab_endpoint_wait_any(endpoint, task->object, &member, 1, task, RINGFAB_FOREVER);
    task->result = count == 1 ? (int32_t)member : count;
    return NULL;
}

static void other_tasks_post_and_trigger_while_one_sleeps(void) {
    static struct task task;
    ringfab_completion done;
    ringfab_counter *counter = new_counter();
    OK(ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, 1), NULL, 0));
    start_sleeper(&task, take_one, NULL);
    FAILS(ringfab_endpoint_wait(endpoint, &done, &main_task, RINGFAB_FOREVER), IN_USE);
    FAILS(ringfab_endpoint_close(endpoint), IN_USE);
    OK(ringfab_inject(endpoint, REQUEST(.peer = myself), NULL, 0));
    IS(join(&task), 1);

    OK(ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, 2), NULL, 0));
    OK(ringfab_send(endpoint, REQUEST(myself, 2, .after = counter, .threshold = 1, .flags = RINGFAB_AFTER_OUTCOMES), NULL, 0));
    start_sleeper(&task, take_one, NULL);
    OK(ringfab_counter_add_errors(counter, 1));
    IS(join(&task), 1);
    OK(finish(1, 2).status);

    ringfab_poll_set *set = new_set(1);
    OK(ringfab_poll_set_add_counter(set, counter = new_counter(), 7, 0));
    OK(ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, 3), NULL, 0));
    start_sleeper(&task, take_any, set);
    OK(ringfab_counter_add(counter, 1));
    IS(join(&task), 7);
    start_sleeper(&task, take_any, set);
    OK(ringfab_inject(endpoint, REQUEST(.peer = myself), NULL, 0));
    IS(join(&task), 0);
    IS(ringfab_endpoint_take(endpoint, &done), 1);
    HOLDS(done.context == 3);
    FAILS(ringfab_endpoint_wait_any(endpoint, set, &done.context, 1, &main_task, 0), TIMED_OUT);
}

static void an_armed_endpoint_wakes_its_task_and_a_budget_bounds_a_poll(void) {
    static struct task task;
    static char out[2000] = {1, [1999] = 2}, in[2000];
    ringfab_counter *counter = new_counter();
    ringfab_completion done;
    uint64_t longest;
    OK(sem_init(&task.semaphore, 0, 0));
    OK(ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, 1), in, sizeof in));
    OK(ringfab_send(endpoint, REQUEST(myself, 1, .after = counter, .threshold = 1), out, sizeof out));
    OK(ringfab_endpoint_arm(endpoint, &task, &longest));
    HOLDS(longest > 0 && sem_trywait(&task.semaphore) != 0);
    OK(ringfab_counter_add(counter, 1));
    OK(sem_trywait(&task.semaphore));

    int polls = 0;
    for (int32_t ended = 0; ended < 2; polls++) {
        int32_t result = ringfab_endpoint_poll_within(endpoint, 4, 16, 1, &done, &(bool){0});
        HOLDS(result == 0 || (result == 1 && done.status == RINGFAB_OK));
        ended += result;
    }
    HOLDS(polls >= 2000 / 16 && !memcmp(in, out, sizeof in));
}

static void interrupt(void *) {
    if (endpoint)
        FAILS(ringfab_cancel(endpoint, 0), IN_USE), calls.barriers++;
}

static void a_call_that_interrupts_another_is_refused(void) {
    ringfab_endpoint_config config = usual();
    config.lock = config.unlock = NULL, config.barrier = interrupt, endpoint = NULL;
    OK(try_open(config));
    IS(ringfab_endpoint_poll(endpoint, &(ringfab_completion){0}), 0);
    HOLDS(calls.barriers > 0);
    OK(ringfab_endpoint_close(endpoint));
    calls.barriers = 0;
}

static ringfab_peer_event next_event(void) {
    ringfab_peer_event event;
    IS(ringfab_endpoint_wait(endpoint, &(ringfab_completion){0}, &main_task, RINGFAB_FOREVER), 0);
    IS(ringfab_endpoint_peer_event(endpoint, &event), 1);
    return event;
}

static void a_host_comes_and_dies(const char *ringfab) {
    char path[64], hello[256];
    int file = memfd_create("window", 0);
    OK(ftruncate(file, WINDOW_BYTES));
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    ringfab_endpoint_config config = usual();
    config.window = mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    config.peer_events = true, config.poll_interval = 0, config.peer_timeout = 3600000000000;
    config.barrier = barrier, config.clean = clean, config.invalidate = invalidate, config.ring_doorbell = ring_doorbell;
    OK(try_open(config));

    pid_t host;
    OK(posix_spawn(&host, ringfab, NULL, NULL, (char *[]){"ringfab", "pingpong", "--window", path, NULL}, environ));
    ringfab_peer_event up = next_event();
    HOLDS(up.status == RINGFAB_OK && up.address[12] == 127 && up.port != 0 && up.slot < RINGFAB_PEERS);
    OK(ringfab_receive(endpoint, REQUEST(RINGFAB_ANY, 1, .ignore = UINT64_MAX, .flags = RINGFAB_TAGGED), hello, sizeof hello));
    HOLDS(finish(1, 1).source == up.peer);
    HOLDS(calls.barriers && calls.cleans && calls.invalidates && calls.doorbells);

    OK(kill(host, SIGKILL));
    IS(waitpid(host, NULL, 0), host);
    ringfab_peer_event down;
    while (ringfab_endpoint_peer_event(endpoint, &down) == 0) {
        skipped += config.peer_timeout / 8;
        IS(ringfab_endpoint_poll(endpoint, &(ringfab_completion){0}), 0);
    }
    HOLDS(down.status == RINGFAB_ERROR_UNREACHABLE && down.slot == up.slot);
    IS(ringfab_endpoint_discard_departed(endpoint), 0);
    OK(ringfab_endpoint_close(endpoint));
}

void test_endpoint(const char *ringfab) {
    a_bad_config_is_refused();
    OK(try_open(usual()));
    OK(ringfab_endpoint_insert(endpoint, usual().address, usual().port, &myself));
    bad_requests_are_refused();
    messages_carry_tags_and_data_and_are_counted();
    a_full_endpoint_is_busy_until_operations_are_cancelled();
    a_region_is_written_and_read();
    other_tasks_post_and_trigger_while_one_sleeps();
    an_armed_endpoint_wakes_its_task_and_a_budget_bounds_a_poll();
    OK(ringfab_endpoint_remove(endpoint, myself));
    OK(ringfab_endpoint_close(endpoint));
    FAILS(ringfab_cancel(endpoint, 0), BAD_HANDLE);
    a_call_that_interrupts_another_is_refused();
    a_host_comes_and_dies(ringfab);
}
