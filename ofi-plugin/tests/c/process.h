/* Tests with several processes. Each has one side, `a`, and a socket to the test on which the two keep in step. */
#pragma once
#include "harness.h"

struct process {
	pid_t pid;
	int socket;
};

/* In a spawned process, the test that spawned it. */
extern struct process test;

/* Runs `role` in a new process, whose failure fails the test. Call it before opening anything.
 * With SPAWNED_PROVIDER_PATH set, that process loads its provider from there. */
struct process spawn(void (*role)(void));
/* Waits for a process to end well. */
void join(struct process other);
/* Each returns once the process is stopped, or dead. */
void stop(struct process other);
void destroy(struct process other);

void tell(struct process other, const void *bytes, size_t len);
void hear(struct process other, void *bytes, size_t len);
void cue(struct process other);
bool has_cued(struct process other);
/* Makes no call to the provider while it waits. */
void compute_until_cue(struct process other);
void progress_until_cue(struct process other);

/* Both call it: swaps the names of their endpoints, and returns the other's address. */
fi_addr_t meet(struct process other);
/* Both call it: meets the other and has a message cross each way, so that the link is up. */
fi_addr_t link_up(struct process other);
