/*
 * ringfab for firmware in C. docs/firmware-c.md is the guide. This file is generated from capi/src.
 *
 * Results   A call returns a negative RINGFAB_ERROR_ code, or else RINGFAB_OK or a count.
 * Pointers  One that is null or misaligned gets an error. Any other must be valid for what its type and length say.
 * Memory    An object lives in memory that you give it, aligned to RINGFAB_ALIGNMENT, and that must not move. A queue's,
 *           counter's or set's memory is yours again once no call is inside it, it is in no set and has no members, and
 *           every endpoint that was given it has closed. The spares that it took are not given back.
 * Contexts  An interrupt may make only the calls that say so. None of those waits for another context.
 * Tasks     A blocking call passes its `task` to the hooks. Each task that blocks needs its own.
 * Time      A deadline is a time on the `now` hook's clock, or RINGFAB_FOREVER. With 0, a call does not block.
 * Turns     One call at a time may be inside an endpoint, or change a set's members. Another gets RINGFAB_ERROR_IN_USE,
 *           unless the endpoint has a `lock`.
 */

#ifndef RINGFAB_H
#define RINGFAB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "ringfab_sizes.h"

#define RINGFAB_QUEUE_BYTES(capacity) (RINGFAB_QUEUE_HEAD_BYTES + (size_t)(capacity) * RINGFAB_QUEUE_SLOT_BYTES)
#define RINGFAB_POLL_SET_BYTES(members) (RINGFAB_POLL_SET_HEAD_BYTES + (size_t)(members) * RINGFAB_POLL_SET_SLOT_BYTES)
#define RINGFAB_SPARES_BYTES(blocks) (RINGFAB_SPARES_HEAD_BYTES + (size_t)(blocks) * RINGFAB_SPARES_SLOT_BYTES)

/* Declares aligned memory: static RINGFAB_MEMORY(memory, RINGFAB_QUEUE_BYTES(16)); */
#if defined(__GNUC__)
#define RINGFAB_MEMORY(name, bytes) unsigned char name[bytes] __attribute__((aligned(RINGFAB_ALIGNMENT)))
#elif defined(__cplusplus)
#define RINGFAB_MEMORY(name, bytes) unsigned char name alignas(RINGFAB_ALIGNMENT)[bytes]
#else
#define RINGFAB_MEMORY(name, bytes) _Alignas(RINGFAB_ALIGNMENT) unsigned char name[bytes]
#endif

/* A bounded queue of completions. Any number of tasks and interrupts may push and read. */
typedef struct ringfab_queue ringfab_queue;
/* Two 64-bit counts, of successes and of errors. Any number of tasks and interrupts may use it. */
typedef struct ringfab_counter ringfab_counter;
/* Says which of its members are ready, at a cost that follows those and not the size of the set. */
typedef struct ringfab_poll_set ringfab_poll_set;
/* A reliable endpoint on one window. */
typedef struct ringfab_endpoint ringfab_endpoint;

/**
 * In a completion: an untagged message.
 */
#define RINGFAB_MESSAGE (1 << 1)

/**
 * In a completion: a remote read or write.
 */
#define RINGFAB_RMA (1 << 2)

/**
 * In a request or a completion: the message has a tag.
 */
#define RINGFAB_TAGGED (1 << 3)

/**
 * In a completion: we read a peer's memory.
 */
#define RINGFAB_READ (1 << 8)

/**
 * In a completion: we wrote to a peer's memory.
 */
#define RINGFAB_WRITE (1 << 9)

/**
 * In a completion: we received.
 */
#define RINGFAB_RECEIVE (1 << 10)

/**
 * In a completion: we sent.
 */
#define RINGFAB_SEND (1 << 11)

/**
 * In a completion, or as a region's access: a peer reads our memory.
 */
#define RINGFAB_REMOTE_READ (1 << 12)

/**
 * In a completion, or as a region's access: a peer writes to our memory.
 */
#define RINGFAB_REMOTE_WRITE (1 << 13)

/**
 * In a request or a completion: `data` goes with the message.
 */
#define RINGFAB_HAS_DATA (1 << 17)

/**
 * From a DMA engine's `poll`: the transfer is under way.
 */
#define RINGFAB_DMA_RUNNING 0

/**
 * From a DMA engine's `poll`: its bytes are in place.
 */
#define RINGFAB_DMA_DONE 1

/**
 * As a receive's peer: any sender.
 */
#define RINGFAB_ANY 18446744073709551615ull

/**
 * In a request: start only once every earlier operation to this peer has finished.
 */
#define RINGFAB_FENCE (1 << 21)

/**
 * In a request: complete only once the peer has placed or stored the bytes.
 */
#define RINGFAB_UNTIL_DELIVERED (1 << 22)

/**
 * In a request: the errors of `after` count towards `threshold` too.
 */
#define RINGFAB_AFTER_OUTCOMES (1 << 23)

#if defined(RINGFAB_WITH_RMA)
/**
 * As a region's key: make up a random one.
 */
#define RINGFAB_RANDOM_KEY 18446744073709551615ull
#endif

/**
 * A deadline that never comes.
 */
#define RINGFAB_FOREVER 18446744073709551615ull

/**
 * Success. A call that counts something returns that count instead.
 */
#define RINGFAB_OK 0

/**
 * Why a call or an operation failed. All are negative, and keep their numbers.
 */
enum ringfab_error
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * A pointer or a hook that is needed is null.
     */
    RINGFAB_ERROR_NULL = -1,
    /**
     * A pointer is not aligned.
     */
    RINGFAB_ERROR_MISALIGNED = -2,
    /**
     * The memory or the window is too short.
     */
    RINGFAB_ERROR_TOO_SMALL = -3,
    /**
     * A number, a flag or a name is not valid.
     */
    RINGFAB_ERROR_INVALID = -4,
    /**
     * The handle is not that of an open object of this kind.
     */
    RINGFAB_ERROR_BAD_HANDLE = -5,
    /**
     * `ringfab_init` has not been called.
     */
    RINGFAB_ERROR_NO_HOOKS = -6,
    /**
     * The queue or the set is full.
     */
    RINGFAB_ERROR_FULL = -7,
    /**
     * The deadline passed.
     */
    RINGFAB_ERROR_TIMED_OUT = -8,
    /**
     * `ringfab_queue_signal` ended the wait.
     */
    RINGFAB_ERROR_SIGNALED = -9,
    /**
     * The counter's errors changed during the wait.
     */
    RINGFAB_ERROR_FAILED = -10,
    /**
     * The object has no room for another waiter or set: see `ringfab_add_spares`.
     */
    RINGFAB_ERROR_TOO_MANY_WAITERS = -11,
    /**
     * The member is in the set already, or the key is taken.
     */
    RINGFAB_ERROR_EXISTS = -12,
    /**
     * There is no such member, operation, address or region.
     */
    RINGFAB_ERROR_NOT_FOUND = -13,
    /**
     * Another call is inside the endpoint, or the object is still in use.
     */
    RINGFAB_ERROR_IN_USE = -14,
    /**
     * Too much is pending: take a completion, and post again.
     */
    RINGFAB_ERROR_BUSY = -15,
    /**
     * The address was never inserted, or its peer has gone.
     */
    RINGFAB_ERROR_UNKNOWN_ADDRESS = -16,
    /**
     * The data is too long for this kind of operation.
     */
    RINGFAB_ERROR_TOO_LONG = -17,
    /**
     * This build of the library, or the peer, does not offer it.
     */
    RINGFAB_ERROR_UNSUPPORTED = -18,
    /**
     * A table is full: build the library with larger sizes.
     */
    RINGFAB_ERROR_NO_RESOURCES = -19,
    /**
     * The message was longer than the buffer.
     */
    RINGFAB_ERROR_TRUNCATED = -20,
    /**
     * The operation was cancelled.
     */
    RINGFAB_ERROR_CANCELED = -21,
    /**
     * The peer turned us away.
     */
    RINGFAB_ERROR_REFUSED = -22,
    /**
     * The peer has no link, or has gone silent. Only the host can dial.
     */
    RINGFAB_ERROR_UNREACHABLE = -23,
    /**
     * The link was closed in good order.
     */
    RINGFAB_ERROR_CLOSED = -24,
    /**
     * The peer died or restarted.
     */
    RINGFAB_ERROR_RESET = -25,
    /**
     * The peer broke the protocol, or speaks another version.
     */
    RINGFAB_ERROR_PROTOCOL = -26,
    /**
     * The host has a job key.
     */
    RINGFAB_ERROR_WRONG_JOB_KEY = -27,
    /**
     * The target has no region with that key.
     */
    RINGFAB_ERROR_BAD_KEY = -28,
    /**
     * The range lies outside the target's region.
     */
    RINGFAB_ERROR_BAD_RANGE = -29,
    /**
     * The target's region does not allow this access.
     */
    RINGFAB_ERROR_ACCESS_DENIED = -30,
    /**
     * Any other failure.
     */
    RINGFAB_ERROR_IO = -31,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ringfab_error ringfab_error;
#else
typedef int32_t ringfab_error;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * One channel of a DMA engine, with one transfer at a time. It is copied. Start from zeros: only `start`, `poll` and
 * `stop` are needed. Its interrupt should give the waiting task's semaphore; else the poll interval sets the pace.
 */
typedef struct ringfab_dma {
    /**
     * Starts a transfer between our memory and the host's at a bus address, after the processor's earlier stores.
     */
    void (*start)(void *board, bool to_host, void *local, uint64_t host, size_t len);
    /**
     * Returns `RINGFAB_DMA_RUNNING`, `RINGFAB_DMA_DONE`, or anything else for a failure, which ends the link.
     */
    int32_t (*poll)(void *board);
    /**
     * Ends any transfer, even one from before a reset, and returns once no access of it is left on the bus.
     */
    void (*stop)(void *board);
    /**
     * Whether the engine can get at this memory of ours. If not, its bytes take the window. By default it can.
     */
    bool (*reaches)(void *board, const void *start, size_t len);
    /**
     * Writes back the cache lines over these bytes.
     */
    void (*clean)(void *board, const void *start, size_t len);
    /**
     * Discards these whole cache lines.
     */
    void (*invalidate)(void *board, const void *start, size_t len);
    /**
     * For an engine that does not see the cache: a power of two up to 256. It needs `clean` and `invalidate`, and the
     * engine must reach the endpoint's own memory.
     */
    size_t cache_line;
    /**
     * The most bytes in one transfer; 0 is 65,536.
     */
    size_t longest;
    /**
     * The power of two that must divide both addresses and the length; 0 is 1.
     */
    size_t alignment;
    /**
     * The length from which an operation uses the engine; 0 is 4,096.
     */
    size_t threshold;
    /**
     * The last bus address that the engine can name; 0 is any.
     */
    uint64_t highest_address;
    /**
     * The nanoseconds after which a transfer counts as failed; 0 is a second.
     */
    uint64_t timeout;
} ringfab_dma;

/**
 * How to open an endpoint. It is copied. Start from zeros: only the window, the port and `random` are needed.
 */
typedef struct ringfab_endpoint_config {
    /**
     * The memory that the host maps too: aligned to 4 bytes, and to a cache line with `clean` and `invalidate`.
     */
    void *window;
    /**
     * Its length, of at least 1,024 bytes.
     */
    size_t window_bytes;
    /**
     * The IPv4 address by which the host knows the device. It is only a name.
     */
    uint8_t address[4];
    /**
     * The port of that name.
     */
    uint16_t port;
    /**
     * Keeps events for `ringfab_endpoint_peer_event`.
     */
    bool peer_events;
    /**
     * The most nanoseconds that a wait sleeps before it looks at the window; 0 is a millisecond. Give `RINGFAB_FOREVER`
     * if the host rings a doorbell whose handler gives the waiting task's semaphore.
     */
    uint64_t poll_interval;
    /**
     * Fails the link of a host that stays silent for this many nanoseconds; 0 is never.
     */
    uint64_t peer_timeout;
    /**
     * Passed to each hook below. They run only inside the endpoint's calls.
     */
    void *board;
    /**
     * Gives bytes that differ after every reset. For generated region keys they must be unguessable.
     */
    void (*random)(void *board, uint8_t *bytes, size_t len);
    /**
     * Orders accesses to the window as the host sees them. The default is the processor's strongest barrier.
     */
    void (*barrier)(void *board);
    /**
     * Writes back the cache lines over these bytes of the window.
     */
    void (*clean)(void *board, const void *start, size_t len);
    /**
     * Discards the cache lines over these bytes of the window.
     */
    void (*invalidate)(void *board, const void *start, size_t len);
    /**
     * Interrupts the host. Without it, the host polls.
     */
    void (*ring_doorbell)(void *board);
    /**
     * Takes a mutex, so that several tasks may call the endpoint. It is never held during a sleep.
     */
    void (*lock)(void *board);
    /**
     * Gives that mutex back. It is needed with `lock`.
     */
    void (*unlock)(void *board);
    /**
     * The engine that moves long messages, reads and writes, in a library that was built with `--dma`.
     */
    const struct ringfab_dma *dma;
} ringfab_endpoint_config;

/**
 * A peer's link has opened or ended.
 */
typedef struct ringfab_peer_event {
    /**
     * The address that its messages carry. While it is up, it can be sent to.
     */
    uint64_t peer;
    /**
     * The IP address that it gave as its name; an IPv4 one is mapped into IPv6.
     */
    uint8_t address[16];
    /**
     * The port of that name.
     */
    uint16_t port;
    /**
     * `RINGFAB_OK` if it is up, and else why it is down. With `RINGFAB_ERROR_CLOSED`, it meant to go.
     */
    int32_t status;
    /**
     * A number below `RINGFAB_PEERS` that is the peer's alone from its up to its down.
     */
    uint32_t slot;
    /**
     * How many peers came and went unreported before this, because events were left unread.
     */
    uint32_t missed;
} ringfab_peer_event;

/**
 * Whom an operation is for, and its options. It is copied. Start from zeros.
 */
typedef struct ringfab_request {
    /**
     * A completion's `source`, an event's `peer` or an inserted address. A receive may give `RINGFAB_ANY`.
     */
    uint64_t peer;
    /**
     * Comes back in the completion.
     */
    uint64_t context;
    /**
     * It needs `RINGFAB_TAGGED`. Tagged and untagged messages never match each other's receives.
     */
    uint64_t tag;
    /**
     * The bits of the tag that a receive is blind to. It needs `RINGFAB_TAGGED`.
     */
    uint64_t ignore;
    /**
     * Goes to the peer's completion. It needs `RINGFAB_HAS_DATA`.
     */
    uint64_t data;
    /**
     * The value that `after` must reach.
     */
    uint64_t threshold;
    /**
     * If not null, the operation starts when this counter reaches `threshold`. It needs a build with `--triggers`.
     */
    ringfab_counter *after;
    /**
     * Any of the flags for a request.
     */
    uint32_t flags;
} ringfab_request;

/**
 * An operation that has ended, well or badly. A queue carries these as they are, so its fields may mean what you like.
 */
typedef struct ringfab_completion {
    /**
     * The request's context.
     */
    uint64_t context;
    /**
     * The sender of what was received. It can be sent to for as long as its link lasts.
     */
    uint64_t source;
    /**
     * The message's tag.
     */
    uint64_t tag;
    /**
     * The sender's data, with `RINGFAB_HAS_DATA`.
     */
    uint64_t data;
    /**
     * Bytes that did not fit, with `RINGFAB_ERROR_TRUNCATED`.
     */
    uint64_t overflow;
    /**
     * The buffer that was posted, which is yours again. Null if there was none.
     */
    void *buffer;
    /**
     * Bytes that were received.
     */
    size_t len;
    /**
     * What kind of operation it was.
     */
    uint32_t flags;
    /**
     * `RINGFAB_OK` or an error.
     */
    int32_t status;
} ringfab_completion;

/**
 * The clock, and a binary semaphore for each task that blocks. `task` is whatever that task passes to a blocking call.
 */
typedef struct ringfab_hooks {
    /**
     * Nanoseconds on a clock that never goes back.
     */
    uint64_t (*now)(void);
    /**
     * Takes the semaphore: returns once `wake` has been called since the last return, or at `deadline`, which is on
     * that clock or `RINGFAB_FOREVER`. It may return sooner.
     */
    void (*sleep)(void *task, uint64_t deadline);
    /**
     * Gives the semaphore. It runs wherever a queue or a counter is changed, so also in interrupts, and must not block.
     * It may come just after the task's wait has ended.
     */
    void (*wake)(void *task);
    /**
     * Optional: the library has found a bug in itself, in this file, whose name has no final zero. It should not
     * return. Without it, or after it, the caller spins for ever.
     */
    void (*fatal)(const char *file, size_t file_len, uint32_t line);
} ringfab_hooks;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Makes a counter at zero in `RINGFAB_COUNTER_BYTES` of memory.
 */
int32_t ringfab_counter_init(void *memory, size_t bytes, ringfab_counter **counter);

/**
 * Adds to the successes. Interrupts may call it.
 */
int32_t ringfab_counter_add(ringfab_counter *counter, uint64_t amount);

/**
 * Adds to the errors, which ends every wait. Interrupts may call it.
 */
int32_t ringfab_counter_add_errors(ringfab_counter *counter, uint64_t amount);

/**
 * Replaces the successes. Interrupts may call it.
 */
int32_t ringfab_counter_set(ringfab_counter *counter, uint64_t value);

/**
 * Replaces the errors. A change ends every wait. Interrupts may call it.
 */
int32_t ringfab_counter_set_errors(ringfab_counter *counter, uint64_t errors);

/**
 * Reads the successes and the errors; either pointer may be null. Interrupts may call it.
 */
int32_t ringfab_counter_read(const ringfab_counter *counter, uint64_t *value, uint64_t *errors);

/**
 * Blocks until the successes reach `threshold`. If the errors change first, it gives `RINGFAB_ERROR_FAILED`.
 */
int32_t ringfab_counter_wait(ringfab_counter *counter, uint64_t threshold, void *task, uint64_t deadline);

/**
 * You define this if `ringfab_sizes.h` has `RINGFAB_NEEDS_CRITICAL`. It keeps out every other task, interrupt and core
 * that calls the library, is a barrier, and returns what `ringfab_critical_exit` needs. Interrupts call it too.
 */
extern uint32_t ringfab_critical_enter(void);

/**
 * You define this with `ringfab_critical_enter`. It is a barrier, and puts back the state from before that call.
 */
extern void ringfab_critical_exit(uint32_t state);

/**
 * Opens an endpoint in `RINGFAB_ENDPOINT_BYTES` of memory, and announces it in the window. The host may start before
 * or after. The endpoint works only inside its calls, so keep polling it or waiting on it.
 */
int32_t ringfab_endpoint_open(void *memory,
                              size_t bytes,
                              const struct ringfab_endpoint_config *config,
                              ringfab_endpoint **endpoint);

/**
 * Ends the link, and gives up every pending operation with no completion. The memory, the window, and all buffers and
 * regions are then yours again. No other task may call the endpoint from now on; if one is waiting, this fails.
 */
int32_t ringfab_endpoint_close(ringfab_endpoint *endpoint);

/**
 * Takes the oldest peer event, and returns 1, or 0 if there is none. The endpoint must have `peer_events`.
 */
int32_t ringfab_endpoint_peer_event(ringfab_endpoint *endpoint, struct ringfab_peer_event *event);

/**
 * Gives the lasting address of the peer whose name is these four bytes and this port, which may be the endpoint
 * itself. To answer a peer, a completion's `source` will do.
 */
int32_t ringfab_endpoint_insert(ringfab_endpoint *endpoint, const uint8_t *address, uint16_t port, uint64_t *peer);

/**
 * Undoes one `ringfab_endpoint_insert`.
 */
int32_t ringfab_endpoint_remove(ringfab_endpoint *endpoint, uint64_t peer);

/**
 * Drops the messages that departed peers sent and no receive has taken, and returns how many.
 */
int32_t ringfab_endpoint_discard_departed(ringfab_endpoint *endpoint);

/**
 * Sends `len` bytes. Leave them as they are until the completion. The library never writes to them.
 */
int32_t ringfab_send(ringfab_endpoint *endpoint, const struct ringfab_request *request, const void *buffer, size_t len);

/**
 * Receives a message of up to `len` bytes. Leave the buffer alone until the completion.
 */
int32_t ringfab_receive(ringfab_endpoint *endpoint, const struct ringfab_request *request, void *buffer, size_t len);

/**
 * Sends a copy of at most 64 bytes for each of `RINGFAB_CELLS`. Only a failure has a completion, with context 0.
 */
int32_t ringfab_inject(ringfab_endpoint *endpoint,
                       const struct ringfab_request *request,
                       const void *bytes,
                       size_t len);

/**
 * Has one operation with this context complete as cancelled. With `RINGFAB_ERROR_NOT_FOUND`, none will.
 */
int32_t ringfab_cancel(ringfab_endpoint *endpoint, uint64_t context);

/**
 * Counts one kind of operation on `counter`, or with null on none. `kind` is one of `RINGFAB_SEND`, `RINGFAB_RECEIVE`,
 * `RINGFAB_WRITE`, `RINGFAB_READ`, `RINGFAB_REMOTE_WRITE` and `RINGFAB_REMOTE_READ`. Completions still come.
 */
int32_t ringfab_endpoint_count(ringfab_endpoint *endpoint, uint32_t kind, ringfab_counter *counter);

/**
 * Does a round of the endpoint's work. Returns 1 with the next operation that has ended, or else 0.
 */
int32_t ringfab_endpoint_poll(ringfab_endpoint *endpoint, struct ringfab_completion *completion);

#if defined(RINGFAB_WITH_BUDGET)
/**
 * As `ringfab_endpoint_poll`, with at most this much work. `*has_more` says whether to poll again before a sleep.
 */
int32_t ringfab_endpoint_poll_within(ringfab_endpoint *endpoint,
                                     uint32_t frames,
                                     uint32_t bytes,
                                     uint32_t triggers,
                                     struct ringfab_completion *completion,
                                     bool *has_more);
#endif

/**
 * As `ringfab_endpoint_poll`, but it does no work.
 */
int32_t ringfab_endpoint_take(ringfab_endpoint *endpoint, struct ringfab_completion *completion);

/**
 * Works and sleeps until an operation ends, and returns 1. It returns 0, with no completion, while a peer event is
 * unread. One task at a time may wait on an endpoint.
 */
int32_t ringfab_endpoint_wait(ringfab_endpoint *endpoint,
                              struct ringfab_completion *completion,
                              void *task,
                              uint64_t deadline);

/**
 * One wait for an endpoint, a set and a deadline. It works and sleeps until the endpoint has a completion or a peer
 * event to take, or the set reports something. It returns how many contexts it wrote, which may be 0. `max` is at least 1.
 */
int32_t ringfab_endpoint_wait_any(ringfab_endpoint *endpoint,
                                  ringfab_poll_set *set,
                                  uint64_t *contexts,
                                  size_t max,
                                  void *task,
                                  uint64_t deadline);

/**
 * Gets ready for a sleep of your own, of at most `*longest` nanoseconds: 0 if there is something to do now. Whatever
 * comes after this call rings the doorbell, or wakes `task`. After any other call on the endpoint, arm it again.
 */
int32_t ringfab_endpoint_arm(ringfab_endpoint *endpoint, void *task, uint64_t *longest);

#if defined(RINGFAB_WITH_RMA)
/**
 * Opens memory to peers, who address it by offset, for `RINGFAB_REMOTE_READ`, `RINGFAB_REMOTE_WRITE` or both. `*key` is
 * its key, and is replaced if it is `RINGFAB_RANDOM_KEY`. Peers touch the memory only inside the endpoint's calls,
 * except by DMA: see `ringfab_region_hold`.
 */
int32_t ringfab_region_open(ringfab_endpoint *endpoint, void *memory, size_t len, uint32_t access, uint64_t *key);
#endif

#if defined(RINGFAB_WITH_RMA)
/**
 * Waits for the DMA transfer that is using a region, if there is one. None touches it then until the endpoint's next call.
 */
int32_t ringfab_region_hold(ringfab_endpoint *endpoint,
                            uint64_t key);
#endif

#if defined(RINGFAB_WITH_RMA)
/**
 * Counts peers' operations on a region, of the kinds in `access`, on `counter`, or with null on none.
 */
int32_t ringfab_region_count(ringfab_endpoint *endpoint, uint64_t key, uint32_t access, ringfab_counter *counter);
#endif

#if defined(RINGFAB_WITH_RMA)
/**
 * Closes a region. Peers' operations on it then fail.
 */
int32_t ringfab_region_close(ringfab_endpoint *endpoint, uint64_t key);
#endif

#if defined(RINGFAB_WITH_RMA)
/**
 * Writes `len` bytes to `address` in the peer's region `key`. Leave them as they are until the completion.
 */
int32_t ringfab_write(ringfab_endpoint *endpoint,
                      const struct ringfab_request *request,
                      const void *buffer,
                      size_t len,
                      uint64_t key,
                      uint64_t address);
#endif

#if defined(RINGFAB_WITH_RMA)
/**
 * Reads `len` bytes at `address` in the peer's region `key`. Leave the buffer alone until the completion.
 */
int32_t ringfab_read(ringfab_endpoint *endpoint,
                     const struct ringfab_request *request,
                     void *buffer,
                     size_t len,
                     uint64_t key,
                     uint64_t address);
#endif

/**
 * Sets the hooks, before any wait or endpoint. The structure must stay as it is for ever.
 */
int32_t ringfab_init(const struct ringfab_hooks *hooks);

/**
 * Makes a set for up to 1,024 members in `RINGFAB_POLL_SET_BYTES(members)` of memory.
 */
int32_t ringfab_poll_set_init(void *memory, size_t bytes, size_t members, ringfab_poll_set **set);

/**
 * Adds a queue. It is reported as `context` while it holds `threshold` entries or an error; with 0, while it is not empty.
 */
int32_t ringfab_poll_set_add_queue(ringfab_poll_set *set,
                                   ringfab_queue *queue,
                                   uint64_t context,
                                   uint64_t threshold);

/**
 * Takes a queue out. A poll that is under way may still report it.
 */
int32_t ringfab_poll_set_remove_queue(ringfab_poll_set *set, ringfab_queue *queue);

/**
 * Adds a counter. It is reported as `context` once for each change at or above `threshold`, and for each error.
 */
int32_t ringfab_poll_set_add_counter(ringfab_poll_set *set,
                                     ringfab_counter *counter,
                                     uint64_t context,
                                     uint64_t threshold);

/**
 * Takes a counter out. A poll that is under way may still report it.
 */
int32_t ringfab_poll_set_remove_counter(ringfab_poll_set *set, ringfab_counter *counter);

/**
 * Writes the contexts of up to `max` ready members, and returns how many. Interrupts may call it.
 */
int32_t ringfab_poll_set_poll(ringfab_poll_set *set, uint64_t *contexts, size_t max);

/**
 * Blocks until a poll reports something, and returns how many. `max` is at least 1.
 */
int32_t ringfab_poll_set_wait(ringfab_poll_set *set, uint64_t *contexts, size_t max, void *task, uint64_t deadline);

/**
 * Makes a queue in `RINGFAB_QUEUE_BYTES(capacity)` of memory. The capacity is a power of two.
 */
int32_t ringfab_queue_init(void *memory, size_t bytes, size_t capacity, ringfab_queue **queue);

/**
 * Adds a copy of `entry`, or gives `RINGFAB_ERROR_FULL`. Interrupts may call it.
 */
int32_t ringfab_queue_push(ringfab_queue *queue, const struct ringfab_completion *entry);

/**
 * Takes up to `max` entries, good and bad in their order, and returns how many. Interrupts may call it.
 */
int32_t ringfab_queue_read(ringfab_queue *queue, struct ringfab_completion *entries, size_t max);

/**
 * Blocks until it has taken at least one entry, and returns how many. `max` is at least 1.
 */
int32_t ringfab_queue_wait(ringfab_queue *queue,
                           struct ringfab_completion *entries,
                           size_t max,
                           void *task,
                           uint64_t deadline);

/**
 * Ends every wait on the queue that has nothing to return, or else the next. Interrupts may call it.
 */
int32_t ringfab_queue_signal(ringfab_queue *queue);

/**
 * The name of a result, such as "RINGFAB_ERROR_BUSY". Never null. Interrupts may call it.
 */
const char *ringfab_error_name(int32_t result);

/**
 * Each queue, counter and poll set has room for four waiters and sets together. This adds `blocks` for any of them to
 * take, each for four more, in `RINGFAB_SPARES_BYTES(blocks)` of memory. One task at a time may call it.
 */
int32_t ringfab_add_spares(void *memory, size_t bytes, size_t blocks);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RINGFAB_H */
