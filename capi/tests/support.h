/* Threads as an RTOS's tasks, and what the tests share. */
#include <pthread.h>
#include <ringfab.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IS(call, expected) is((call), (expected), #call, __FILE__, __LINE__)
#define OK(call) IS(call, RINGFAB_OK)
#define FAILS(call, name) IS(call, RINGFAB_ERROR_##name)
#define HOLDS(condition) IS(!!(condition), 1)

struct task {
    sem_t semaphore;
    atomic_int sleeps;
    pthread_t thread;
    void *object;
    int32_t result;
};

/* Added to the clock, so that no test waits for time to pass. */
extern _Atomic uint64_t skipped;
extern struct task main_task;
extern const ringfab_hooks hooks;

void is(int64_t result, int64_t expected, const char *call, const char *file, int line);

/* Runs `body` on a task of its own, and returns once that sleeps. */
void start_sleeper(struct task *task, void *(*body)(void *), void *object);
int32_t join(struct task *task);

ringfab_queue *new_queue(size_t capacity);
ringfab_counter *new_counter(void);
ringfab_poll_set *new_set(size_t members);
/* Exactly this many bytes, so that AddressSanitizer sees a size that is too small. */
void *take_memory(size_t bytes);

void test_objects(void);
void test_dma(const char *ringfab);
void test_endpoint(const char *ringfab);
