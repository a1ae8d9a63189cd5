/* usage: tests RINGFAB_PROGRAM */
#include <sched.h>
#include <time.h>

#include "support.h"

_Atomic uint64_t skipped;
struct task main_task;

void is(int64_t result, int64_t expected, const char *call, const char *file, int line) {
    if (result == expected)
        return;
    fprintf(stderr, "%s:%d: %s gave %lld (%s), not %lld\n", file, line, call, (long long)result,
            ringfab_error_name((int32_t)result), (long long)expected);
    exit(1);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec + skipped;
}

static void sleep_task(void *context, uint64_t deadline) {
    struct task *task = context;
    task->sleeps++;
    if (deadline == RINGFAB_FOREVER) {
        sem_wait(&task->semaphore);
    } else {
        deadline -= skipped;
        sem_clockwait(&task->semaphore, CLOCK_MONOTONIC, &(struct timespec){deadline / 1000000000, deadline % 1000000000});
    }
}

static void wake_task(void *task) {
    sem_post(&((struct task *)task)->semaphore);
}

static void fatal(const char *file, size_t len, uint32_t line) {
    fprintf(stderr, "the library failed at %.*s:%u\n", (int)len, file, line);
    abort();
}

const ringfab_hooks hooks = {.now = now, .sleep = sleep_task, .wake = wake_task, .fatal = fatal};

void start_sleeper(struct task *task, void *(*body)(void *), void *object) {
    task->object = object, task->sleeps = 0;
    OK(sem_init(&task->semaphore, 0, 0));
    OK(pthread_create(&task->thread, NULL, body, task));
    while (task->sleeps == 0)
        sched_yield();
}

int32_t join(struct task *task) {
    OK(pthread_join(task->thread, NULL));
    return task->result;
}

static void *taken[64];
static size_t taken_count;

void *take_memory(size_t bytes) {
    HOLDS(taken_count < sizeof taken / sizeof *taken);
    OK(posix_memalign(&taken[taken_count], RINGFAB_ALIGNMENT, bytes));
    return memset(taken[taken_count++], 0xa5, bytes);
}

ringfab_queue *new_queue(size_t capacity) {
    ringfab_queue *queue;
    OK(ringfab_queue_init(take_memory(RINGFAB_QUEUE_BYTES(capacity)), RINGFAB_QUEUE_BYTES(capacity), capacity, &queue));
    return queue;
}

ringfab_counter *new_counter(void) {
    ringfab_counter *counter;
    OK(ringfab_counter_init(take_memory(RINGFAB_COUNTER_BYTES), RINGFAB_COUNTER_BYTES, &counter));
    return counter;
}

ringfab_poll_set *new_set(size_t members) {
    ringfab_poll_set *set;
    size_t bytes = RINGFAB_POLL_SET_BYTES(members);
    OK(ringfab_poll_set_init(take_memory(bytes), bytes, members, &set));
    return set;
}

#define IS_NAMED(code) OK(strcmp(ringfab_error_name(code), #code))

int main(int argc, char **argv) {
    IS(argc, 2);
    OK(sem_init(&main_task.semaphore, 0, 0));
    FAILS(ringfab_counter_wait(new_counter(), 1, &main_task, 0), NO_HOOKS);
    FAILS(ringfab_init(NULL), NULL);
    FAILS(ringfab_init(&(ringfab_hooks){.now = now}), NULL);
    OK(ringfab_init(&hooks));

    IS_NAMED(RINGFAB_OK);
    IS_NAMED(RINGFAB_ERROR_NULL);
    IS_NAMED(RINGFAB_ERROR_BUSY);
    IS_NAMED(RINGFAB_ERROR_IO);
    OK(strcmp(ringfab_error_name(INT32_MIN), "unknown"));

    test_objects();
    test_endpoint(argv[1]);
    test_dma(argv[1]);
    puts("the C calls pass");
    return 0;
}
