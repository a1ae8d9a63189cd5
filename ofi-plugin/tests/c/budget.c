/* A peer may use what is free of the budget, and no more. */
#include "process.h"

enum { UNMATCHED = 1, MATCHED, KEY = 7 };

enum { AHEAD = 100000 };
static bool injects;

static void send_many_and_one_more(void)
{
	static long numbers[AHEAD + 1];
	open_side(&a, (struct options){ 0 });
	a.peer = meet(test);
	for (long i = 0; i <= AHEAD; i++) {
		uint64_t tag = i < AHEAD ? UNMATCHED : MATCHED;
		numbers[i] = i;
		POST(injects ? fi_tinject(a.ep, &i, sizeof i, a.peer, tag) :
			       fi_tsend(a.ep, &numbers[i], sizeof i, NULL, a.peer, tag, NULL));
	}
	for (long i = 0; !injects && i <= AHEAD; i++)
		success(a.tx);
	compute_until_cue(test);
	close_side(&a);
}

static long receive_number(uint64_t tag)
{
	long number;
	OK(fi_trecv(a.ep, &number, sizeof number, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	EQUAL(success(a.rx).len, sizeof number);
	return number;
}

static void receive_the_last_first(void)
{
	struct process sender = spawn(send_many_and_one_more);
	open_side(&a, (struct options){ 0 });
	meet(sender);
	EQUAL(receive_number(MATCHED), AHEAD);
	for (long i = 0; i < AHEAD; i++)
		EQUAL(receive_number(UNMATCHED), i);
	cue(sender);
	join(sender);
}

TEST(a_matched_send_passes_a_hundred_thousand_unmatched_ones)
{
	receive_the_last_first();
}

TEST(a_matched_inject_passes_a_hundred_thousand_unmatched_ones)
{
	injects = true;
	receive_the_last_first();
}

enum { CLIENTS = 100, FROM_EACH = 4096 };

/* Leaves out shared memory, whose rings are no part of the budget. */
static long private_kib(void)
{
	char line[256];
	long kib = 0;
	FILE *status = fopen("/proc/self/status", "r");
	CHECK(status);
	while (!sscanf(fgets(line, sizeof line, status), "RssAnon: %ld", &kib))
		;
	fclose(status);
	return kib;
}

static void send_empty_messages_from_many_endpoints(void)
{
	struct fi_cq_tagged_entry entries[64];
	struct options with = { .wait = FI_WAIT_UNSPEC };
	open_side(&a, with);
	a.peer = meet(test);
	for (int client = 0; client < CLIENTS; client++) {
		struct fid_ep *ep = open_endpoint(&a, a.info, with);
		for (int i = 0; i < FROM_EACH; i++)
			POST(fi_tsend(ep, NULL, 0, NULL, a.peer, UNMATCHED, NULL));
	}
	while (fi_cq_sread(a.tx, entries, 64, NULL, 300) > 0)
		;
	cue(test);
	progress_until_cue(test);
}

TEST(empty_messages_from_a_hundred_peers_stay_within_the_budget)
{
	struct process clients = spawn(send_empty_messages_from_many_endpoints);
	OK(setenv("FI_RINGFAB_UNEXPECTED_BYTES", "1M", 1));
	open_side(&a, (struct options){ 0 });
	meet(clients);
	long before = private_kib();
	progress_until_cue(clients);
	/* The rest is for the links' buffers. */
	CHECK(private_kib() - before < 16 << 10);
	for (int i = 0; i < CLIENTS * FROM_EACH; i++) {
		OK(fi_trecv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, UNMATCHED, 0, NULL));
		success(a.rx);
	}
	CHECK(private_kib() - before < 16 << 10);
	cue(clients);
	join(clients);
}

enum { WORDS = 512, INITIATORS = 2, READS = 3000 };
static uint64_t words[WORDS];

static void serve_atomics(void)
{
	struct fid_mr *region;
	open_side(&a, (struct options){ .caps = FI_ATOMIC });
	for (int i = 0; i < WORDS; i++)
		words[i] = i;
	OK(fi_mr_reg(a.domain, words, sizeof words, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
	meet(test);
	progress_until_cue(test);
}

TEST(a_target_that_is_short_of_room_makes_atomics_wait)
{
	static uint64_t results[INITIATORS * READS][WORDS];
	struct options with = { .caps = FI_ATOMIC };
	struct process target = spawn(serve_atomics);
	open_side(&a, with);
	a.peer = meet(target);
	struct fid_ep *initiators[INITIATORS] = { a.ep, open_endpoint(&a, a.info, with) };
	/* The first round brings the links up, so that the second piles up at the target. */
	for (int count = INITIATORS; count <= INITIATORS * READS; count *= READS) {
		for (int i = 0; i < count; i++)
			POST(fi_fetch_atomic(initiators[i % INITIATORS], words, WORDS, NULL, results[i], NULL, a.peer, 0,
					     KEY, FI_UINT64, FI_ATOMIC_READ, results[i]));
		for (int i = 0; i < count; i++)
			EQUAL(((uint64_t *)success(a.tx).op_context)[WORDS - 1], WORDS - 1);
	}
	OK(fi_close(&initiators[1]->fid));
	cue(target);
	join(target);
}
