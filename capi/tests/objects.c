/* Queues, counters and poll sets. */
#include <sched.h>

#include "support.h"

static void bad_memory_and_handles_are_refused(void) {
    static RINGFAB_MEMORY(memory, RINGFAB_POLL_SET_BYTES(1025));
    ringfab_queue *queue;
    ringfab_counter *counter = new_counter();
    ringfab_poll_set *set;
    ringfab_completion entry = {0};
    uint64_t contexts[2];
    FAILS(ringfab_queue_init(NULL, sizeof memory, 4, &queue), NULL);
    FAILS(ringfab_queue_init(memory, sizeof memory, 4, NULL), NULL);
    FAILS(ringfab_queue_init(memory + 8, sizeof memory - 8, 4, &queue), MISALIGNED);
    FAILS(ringfab_queue_init(memory, RINGFAB_QUEUE_BYTES(4) - 1, 4, &queue), TOO_SMALL);
    FAILS(ringfab_queue_init(memory, sizeof memory, SIZE_MAX / 2 + 1, &queue), TOO_SMALL);
    FAILS(ringfab_queue_init(memory, sizeof memory, 3, &queue), INVALID);
    FAILS(ringfab_queue_init(memory, sizeof memory, 0, &queue), INVALID);
    FAILS(ringfab_counter_init(memory, RINGFAB_COUNTER_BYTES - 1, &counter), TOO_SMALL);
    FAILS(ringfab_poll_set_init(memory, RINGFAB_POLL_SET_BYTES(2) - 1, 2, &set), TOO_SMALL);
    FAILS(ringfab_poll_set_init(memory, sizeof memory, 1025, &set), INVALID);
    FAILS(ringfab_add_spares(memory, RINGFAB_SPARES_BYTES(1) - 1, 1), TOO_SMALL);

    FAILS(ringfab_queue_push(NULL, &entry), NULL);
    FAILS(ringfab_queue_push((ringfab_queue *)counter, &entry), BAD_HANDLE);
    FAILS(ringfab_counter_add(take_memory(4), 1), BAD_HANDLE);
    FAILS(ringfab_counter_add((ringfab_counter *)(memory + 1), 1), MISALIGNED);
    queue = new_queue(4), set = new_set(1);
    FAILS(ringfab_queue_push(queue, NULL), NULL);
    FAILS(ringfab_queue_read(queue, NULL, 1), NULL);
    FAILS(ringfab_queue_read(queue, &entry, SIZE_MAX), INVALID);
    FAILS(ringfab_queue_wait(queue, &entry, 0, &main_task, RINGFAB_FOREVER), INVALID);
    FAILS(ringfab_poll_set_wait(set, contexts, 0, &main_task, RINGFAB_FOREVER), INVALID);
    FAILS(ringfab_poll_set_poll(set, (uint64_t *)(memory + 1), 1), MISALIGNED);
    FAILS(ringfab_poll_set_add_queue(set, NULL, 0, 0), NULL);
}

static void *wait_for_entry(void *context) {
    struct task *task = context;
    task->result = ringfab_queue_wait(task->object, &(ringfab_completion){0}, 1, task, RINGFAB_FOREVER);
    return NULL;
}

static void a_queue_keeps_order_and_refuses_when_full(void) {
    ringfab_queue *queue = new_queue(2);
    ringfab_completion entries[3];
    OK(ringfab_queue_push(queue, &(ringfab_completion){.context = 1, .status = RINGFAB_ERROR_RESET}));
    OK(ringfab_queue_push(queue, &(ringfab_completion){.context = 2, .buffer = entries}));
    FAILS(ringfab_queue_push(queue, &(ringfab_completion){0}), FULL);
    IS(ringfab_queue_read(queue, entries, 3), 2);
    HOLDS(entries[0].status == RINGFAB_ERROR_RESET && entries[1].context == 2 && entries[1].buffer == entries);
    IS(ringfab_queue_read(queue, entries, 3), 0);
    FAILS(ringfab_queue_wait(queue, entries, 3, &main_task, hooks.now() + 1000000), TIMED_OUT);

    static struct task reader;
    start_sleeper(&reader, wait_for_entry, queue);
    OK(ringfab_queue_signal(queue));
    FAILS(join(&reader), SIGNALED);
}

enum { EACH = 5000 };

static void *produce(void *queue) {
    static atomic_int producers;
    ringfab_completion entry = {.source = (uint64_t)producers++};
    for (; entry.context < EACH; entry.context++) {
        while (ringfab_queue_push(queue, &entry) == RINGFAB_ERROR_FULL)
            sched_yield();
    }
    return NULL;
}

static void a_sleeping_reader_misses_nothing_from_two_producers(void) {
    ringfab_queue *queue = new_queue(256);
    pthread_t threads[2];
    uint64_t next[2] = {0};
    for (int index = 0; index < 2; index++)
        OK(pthread_create(&threads[index], NULL, produce, queue));
    while (next[0] + next[1] < 2 * EACH) {
        ringfab_completion entry;
        IS(ringfab_queue_wait(queue, &entry, 1, &main_task, RINGFAB_FOREVER), 1);
        HOLDS(entry.context == next[entry.source]++);
    }
    for (int index = 0; index < 2; index++)
        OK(pthread_join(threads[index], NULL));
}

static void *wait_for_count(void *context) {
    struct task *task = context;
    task->result = ringfab_counter_wait(task->object, 1ull << 32, task, RINGFAB_FOREVER);
    return NULL;
}

static void many_tasks_wait_for_one_counter(void) {
    static struct task tasks[6];
    ringfab_counter *counter = new_counter();
    for (int index = 0; index < 6; index++) {
        if (index == 4) {
            FAILS(ringfab_counter_wait(counter, 1, &main_task, RINGFAB_FOREVER), TOO_MANY_WAITERS);
            OK(ringfab_add_spares(take_memory(RINGFAB_SPARES_BYTES(1)), RINGFAB_SPARES_BYTES(1), 1));
        }
        start_sleeper(&tasks[index], wait_for_count, counter);
    }
    OK(ringfab_counter_set(counter, UINT32_MAX));
    OK(ringfab_counter_add(counter, 1));
    for (int index = 0; index < 6; index++)
        OK(join(&tasks[index]));

    OK(ringfab_counter_set(counter, 7));
    start_sleeper(&tasks[0], wait_for_count, counter);
    OK(ringfab_counter_add_errors(counter, 2));
    FAILS(join(&tasks[0]), FAILED);
    uint64_t value, errors;
    OK(ringfab_counter_read(counter, &value, &errors));
    HOLDS(value == 7 && errors == 2);
    OK(ringfab_counter_set_errors(counter, 0));
    OK(ringfab_counter_read(counter, NULL, &errors));
    HOLDS(errors == 0);
}

static void *wait_for_member(void *context) {
    struct task *task = context;
    uint64_t member;
    IS(ringfab_poll_set_wait(task->object, &member, 1, task, RINGFAB_FOREVER), 1);
    task->result = (int32_t)member;
    return NULL;
}

static void a_set_reports_what_is_ready(void) {
    static struct task task;
    ringfab_poll_set *set = new_set(2);
    ringfab_queue *queue = new_queue(4);
    ringfab_counter *counter = new_counter();
    uint64_t contexts[2];
    OK(ringfab_poll_set_add_queue(set, queue, 10, 0));
    FAILS(ringfab_poll_set_add_queue(set, queue, 10, 0), EXISTS);
    OK(ringfab_poll_set_add_counter(set, counter, 20, 2));
    FAILS(ringfab_poll_set_add_counter(set, new_counter(), 30, 0), FULL);
    OK(ringfab_counter_add(counter, 1));
    IS(ringfab_poll_set_poll(set, contexts, 2), 0);

    start_sleeper(&task, wait_for_member, set);
    OK(ringfab_counter_add(counter, 1));
    IS(join(&task), 20);
    OK(ringfab_queue_push(queue, &(ringfab_completion){0}));
    IS(ringfab_poll_set_poll(set, contexts, 2), 1);
    HOLDS(contexts[0] == 10);
    OK(ringfab_poll_set_remove_queue(set, queue));
    OK(ringfab_poll_set_remove_counter(set, counter));
    FAILS(ringfab_poll_set_remove_counter(set, counter), NOT_FOUND);
    FAILS(ringfab_poll_set_wait(set, contexts, 2, &main_task, 0), TIMED_OUT);
}

void test_objects(void) {
    bad_memory_and_handles_are_refused();
    a_queue_keeps_order_and_refuses_when_full();
    a_sleeping_reader_misses_nothing_from_two_producers();
    many_tasks_wait_for_one_counter();
    a_set_reports_what_is_ready();
}
