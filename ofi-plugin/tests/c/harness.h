/* What the C tests share. Each test runs in a process of its own, under a time-out. */
#pragma once
#define _GNU_SOURCE
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define API FI_VERSION(1, 17)

#define TEST(name)                                                                                 \
	static void name(void);                                                                    \
	__attribute__((constructor)) static void enlist_##name(void) { enlist(#name, name); }      \
	static void name(void)

#define EQUAL(actual, expected) expect_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, 0)

/* Repeats a post that meets back-pressure. */
#define POST(call)                                                                                 \
	do {                                                                                       \
		ssize_t status;                                                                    \
		while ((status = (call)) == -FI_EAGAIN)                                            \
			progress();                                                                \
		expect_equal(status, 0, #call, __FILE__, __LINE__);                                \
	} while (0)

/* Zero means: reliable endpoint, tagged entries, no wait object, thread-safe, manual progress. */
struct options {
	enum fi_ep_type type;
	uint64_t caps, cq_bind;
	enum fi_cq_format format;
	enum fi_wait_obj wait;
	enum fi_threading threading;
	enum fi_progress progress;
	size_t cq_size;
	int mr_mode;
	const char *auth_key;
	/* In place of 127.0.0.1, any port and `API`. */
	const char *node, *service;
	uint32_t api;
	/* What `counter` counts; nothing if zero. */
	uint64_t counted;
};

/* One endpoint with a fabric and a domain to itself. Queues and counters have their own address as context. */
struct side {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_wait *wait_set;
	struct fid_eq *eq;
	struct fid_av *av;
	struct fid_cq *tx, *rx;
	struct fid_cntr *counter;
	struct fid_ep *ep;
	fi_addr_t peer;
};

/* The two sides of `open_pair`. */
extern struct side a, b;

void enlist(const char *name, void (*test)(void));
void expect_equal(long long actual, long long expected, const char *what, const char *file, int line);
double seconds(void);
const char *provider_name(void);

struct fi_info *hints_for(struct options with);
/* Everything but the endpoint. */
void open_resources(struct side *side, struct options with);
/* Opens, binds and enables an endpoint for `info`. */
struct fid_ep *open_endpoint(struct side *side, struct fi_info *info, struct options with);
fi_addr_t introduce(struct fid_ep *ep, struct side *to);
/* Opens the resources and one endpoint. */
void open_side(struct side *side, struct options with);
/* Opens `a` and `b`, and makes each the other's peer. */
void open_pair(struct options with);
/* Has one message cross, so that the link is up. */
void warm_up(void);
void close_side(struct side *side);

/* Drives both sides, taking no completion. */
void progress(void);
/* The next entry of a queue in the tagged format, which must be a success. */
struct fi_cq_tagged_entry success(struct fid_cq *cq);
/* The next entry, which must be an error. */
struct fi_cq_err_entry failure(struct fid_cq *cq);
/* The error of the next entry, which is 0 for a success. */
int outcome(struct fid_cq *cq);
void stays_empty(struct fid_cq *cq);
void reaches(struct fid_cntr *counter, uint64_t value);
struct fid_cntr *open_counter(struct side *side, enum fi_wait_obj wait);

/* In another thread: sleeps 100 ms, then sends `count` tagged messages from `a` and sees them off. */
pthread_t send_later(long count);
