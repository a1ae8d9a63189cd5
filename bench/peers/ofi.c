/* The same work on any libfabric provider. Prints one figure. scripts/compare runs it. */
#include "timing.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <rdma/fi_atomic.h>
#include <stdatomic.h>
#include <sys/mman.h>

static struct fi_context2 contexts[BATCH + 2];
static long turn;

static void round_trip(struct side *s, char *out, char *in, size_t size, int blocking)
{
	int inject = size <= s->info->tx_attr->inject_size && size <= 64;
	stamp(out, size, ++turn);
	POST(s, fi_trecv(s->ep, in, size, NULL, FI_ADDR_UNSPEC, 1, 0, &contexts[0]));
	if (!s->child)
		reap(s, 1, blocking);
	if (inject)
		POST(s, fi_tinject(s->ep, out, size, s->peer, 1));
	else
		POST(s, fi_tsend(s->ep, out, size, NULL, s->peer, 1, &contexts[1]));
	reap(s, !inject + !!s->child, blocking);
	check_stamp(in, size, turn);
}

static void latency(const char *provider, size_t size, int blocking)
{
	struct side s = open_pair((struct setup){ provider, .wait = blocking ? FI_WAIT_UNSPEC : FI_WAIT_NONE });
	char *out = memset(malloc(size), 1, size), *in = memset(malloc(size), 0, size);
	pin(!s.child);
	double trip = TIMED(small_or_large(size, 2000, 100), round_trip(&s, out, in, size, blocking));
	if (s.child)
		printf("%.3f us one way\n", trip * 5e5);
	part(&s);
}

static void batch(struct side *s, const struct flow *flow, char *buffer, size_t size)
{
	char ack;
	turn++;
	if (s->child) {
		stamp(buffer, size, turn);
		POST(s, fi_trecv(s->ep, &ack, 1, NULL, FI_ADDR_UNSPEC, 2, 0, &contexts[BATCH]));
		for (int i = 0; i < BATCH; i++)
			POST(s, flow->injects ? fi_tinject(s->ep, buffer, size, s->peer, 1)
					      : fi_tsend(s->ep, buffer_of(flow, buffer, size, i), size, NULL, s->peer, 1, &contexts[i]));
		reap(s, flow->injects ? 1 : BATCH + 1, 0);
	} else {
		for (int i = 0; i < BATCH; i++)
			POST(s, fi_trecv(s->ep, buffer_of(flow, buffer, size, i), size, NULL, FI_ADDR_UNSPEC, 1, 0, &contexts[i]));
		reap(s, BATCH, 0);
		check_stamp(buffer, size, turn);
		POST(s, fi_tinject(s->ep, "", 1, s->peer, 2));
	}
}

static void stream(const char *provider, size_t size, const struct flow *flow)
{
	struct side s = open_pair((struct setup){ provider, .threading = flow->is_thread_safe ? FI_THREAD_SAFE : 0 });
	char *buffer = new_buffers(flow, size);
	pin(!s.child);
	double each = TIMED(small_or_large(size, 150, 3), batch(&s, flow, buffer, size)) / BATCH;
	if (s.child)
		print_stream(each, size, flow->counts_bytes);
	part(&s);
}

static void write_to_delivery(struct side *s, long *local, const struct fi_rma_iov *remote)
{
	struct iovec source = { local, remote->len };
	struct fi_msg_rma message = {
		.msg_iov = &source, .iov_count = 1, .addr = s->peer, .rma_iov = remote, .rma_iov_count = 1, .context = contexts
	};
	*local = ++turn;
	POST(s, fi_writemsg(s->ep, &message, FI_DELIVERY_COMPLETE | FI_COMPLETION));
	reap(s, 1, 0);
}

static void fetch_and_add(struct side *s, long *local, const struct fi_rma_iov *remote)
{
	static const long step = 1;
	POST(s, fi_fetch_atomic(s->ep, &step, 1, NULL, local, NULL, s->peer, remote->addr, remote->key, FI_INT64, FI_SUM, contexts));
	reap(s, 1, 0);
	turn = *local + step;
}

/* Each operation counts the peer's first word up. At the end the peer is told what it should hold. */
static void one_sided(const char *provider, size_t size, void (*operate)(struct side *, long *, const struct fi_rma_iov *))
{
	struct side s = open_pair((struct setup){ provider, .extra_caps = FI_RMA | FI_ATOMIC });
	struct fi_rma_iov target = { .len = size };
	long *words = calloc(1, size);
	pin(!s.child);
	if (s.child) {
		hear(&s, &target, sizeof target);
		printf("%.3f us each\n", 1e6 * TIMED(small_or_large(size, 2000, 100), operate(&s, words, &target)));
		POST(&s, fi_tinject(s.ep, &turn, sizeof turn, s.peer, 1));
	} else {
		struct fid_mr *region;
		MUST(fi_mr_reg(s.domain, words, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
		target.key = fi_mr_key(region);
		target.addr = s.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)words : 0;
		tell(&s, &target, sizeof target);
		POST(&s, fi_trecv(s.ep, &turn, sizeof turn, NULL, FI_ADDR_UNSPEC, 1, 0, contexts));
		reap(&s, 1, 0);
		if (*words != turn)
			FAIL("the word is %ld after %ld operations", *words, turn);
	}
	part(&s);
}

/* From a send to the return of a receiver that has waited for a millisecond, too long to spin. */
static void wake(const char *provider)
{
	enum { WAKES = 500 };
	struct side s = open_pair((struct setup){ provider, .wait = FI_WAIT_UNSPEC });
	double sent, took[WAKES];
	char out[8], in[8];
	pin(!s.child);
	round_trip(&s, out, in, 8, 1);
	for (int i = 0; i < WAKES; i++) {
		if (s.child) {
			POST(&s, fi_trecv(s.ep, &sent, 8, NULL, FI_ADDR_UNSPEC, 1, 0, &contexts[0]));
			reap(&s, 1, 1);
			took[i] = now() - sent;
		} else {
			for (double until = now() + 1e-3; (sent = now()) < until;)
				fi_cq_read(s.cq, NULL, 0);
			POST(&s, fi_tinject(s.ep, &sent, 8, s.peer, 1));
		}
	}
	if (s.child) {
		qsort(took, WAKES, sizeof *took, by_value);
		printf("%.3f us one way\n", took[WAKES / 2] * 1e6);
	}
	part(&s);
}

/* `depth` receives with other tags stay posted ahead of the one that matches. */
static void matching(const char *provider, size_t depth)
{
	struct side s = open_pair((struct setup){ provider });
	struct fi_context2 *idle = calloc(depth, sizeof *idle);
	char out[8] = "", in[8];
	pin(!s.child);
	for (size_t i = 0; i < depth; i++)
		MUST(fi_trecv(s.ep, in, 8, NULL, FI_ADDR_UNSPEC, 100 + i, 0, &idle[i]));
	double trip = TIMED(1000, round_trip(&s, out, in, 8, 0));
	if (s.child)
		printf("%.3f us one way\n", trip * 5e5);
	part(&s);
}

/* One counter of `members` changes; the poll set must name it. */
static void poll_set(const char *provider, size_t members)
{
	struct side s;
	struct fid_poll *set;
	struct fid_cntr **counters = calloc(members, sizeof *counters);
	void *ready[8];
	open_domain(&s, (struct setup){ provider, .threading = FI_THREAD_SAFE });
	MUST(fi_poll_open(s.domain, &(struct fi_poll_attr){ 0 }, &set));
	for (size_t i = 0; i < members; i++) {
		MUST(fi_cntr_open(s.domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_NONE }, &counters[i], &counters[i]));
		MUST(fi_poll_add(set, &counters[i]->fid, 0));
	}
	double each = TIMED(2000, {
		struct fid_cntr **counter = &counters[turn++ % members];
		(*counter)->ops->add(*counter, 1);
		if (fi_poll(set, ready, 8) != 1 || ready[0] != counter)
			FAIL("the poll set did not name the one counter that changed");
	});
	printf("%.1f ns per add and poll\n", each * 1e9);
}

/* Adding to a counter that can be waited on while nobody waits. */
static void counter_add(const char *provider)
{
	struct side s;
	struct fid_cntr *counter;
	open_domain(&s, (struct setup){ provider, .threading = FI_THREAD_SAFE });
	MUST(fi_cntr_open(s.domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC }, &counter, NULL));
	double each = TIMED(100000, fi_cntr_add(counter, 1));
	if (fi_cntr_read(counter) != 100000ull * (ROUNDS + 1))
		FAIL("the counter lost additions");
	printf("%.1f ns per add\n", each * 1e9);
}

/* The limit for TCP: a bare socket, busy-polled. */
static void floor_tcp(void)
{
	struct sockaddr_in at = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	socklen_t len = sizeof at;
	int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	char bytes[8] = "";
	MUST(bind(listener, (void *)&at, len) | listen(listener, 1) | getsockname(listener, (void *)&at, &len));
	struct side s = fork_pair();
	int fd = s.child ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
	if (!s.child)
		MUST(connect(fd, (void *)&at, len));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
	pin(!s.child);
	double trip = TIMED(2000, {
		if (s.child) send(fd, bytes, 8, 0);
		while (recv(fd, bytes, 8, MSG_DONTWAIT) < 0);
		if (!s.child) send(fd, bytes, 8, 0);
	});
	if (s.child)
		printf("%.3f us one way\n", trip * 5e5), wait(NULL);
}

/* The limit for shared memory: one cache line each way. */
static void floor_shm(void)
{
	atomic_long *lines = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct side s = fork_pair();
	atomic_long *mine = lines + (s.child ? 0 : 32), *theirs = lines + (s.child ? 32 : 0);
	pin(!s.child);
	double trip = TIMED(20000, {
		turn++;
		if (s.child) atomic_store_explicit(mine, turn, memory_order_release);
		while (atomic_load_explicit(theirs, memory_order_acquire) != turn);
		if (!s.child) atomic_store_explicit(mine, turn, memory_order_release);
	});
	if (s.child)
		printf("%.3f us one way\n", trip * 5e5), wait(NULL);
}

int main(int argc, char **argv)
{
	const char *work = argc > 1 ? argv[1] : "", *provider = argc > 2 ? argv[2] : "";
	size_t n = argc > 3 ? strtoul(argv[3], NULL, 0) : 8;
	alarm(40);
	if (!strcmp(work, "latency")) latency(provider, n, 0);
	else if (!strcmp(work, "blocking")) latency(provider, n, 1);
	else if (!strcmp(work, "wake")) wake(provider);
	else if (flow_of(work)) stream(provider, n, flow_of(work));
	else if (!strcmp(work, "write")) one_sided(provider, n, write_to_delivery);
	else if (!strcmp(work, "atomic")) one_sided(provider, n, fetch_and_add);
	else if (!strcmp(work, "matching")) matching(provider, n);
	else if (!strcmp(work, "pollset")) poll_set(provider, n);
	else if (!strcmp(work, "counter")) counter_add(provider);
	else if (!strcmp(work, "floor-tcp")) floor_tcp();
	else if (!strcmp(work, "floor-shm")) floor_shm();
	else FAIL("usage: ofi WORK PROVIDER [N], or floor-tcp|floor-shm; docs/performance.md has the works");
}
