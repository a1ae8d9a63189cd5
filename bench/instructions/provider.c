/* Short operations through the libfabric provider, for scripts/instructions to count. safe.rs explains the method. */
#include "../peers/pair.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

enum { SAMPLES = 5, OPERATIONS = 1024, BURST = 64, TAG = 7 };

struct end {
	struct side side;
	int pending, is_counted;
	uint64_t word;
};

static struct end initiator = { .word = 0x1234 }, target;
static struct fi_context2 contexts[2][BURST];
static uint64_t region, fetched, address, key;
static int burst;

__attribute__((noipa)) static void counted(void (*step)(struct end *), struct end *end)
{
	step(end);
	__asm__ volatile(""); /* keeps this frame on the stack during the step */
}

__attribute__((noipa)) static void end_sample(const char *row)
{
	printf("provider %s %d\n", row, OPERATIONS);
}

static void step(struct end *end, void (*what)(struct end *))
{
	if (end->is_counted)
		counted(what, end);
	else
		what(end);
}

static void post_sends(struct end *end)
{
	for (; end->pending < burst; end->pending++)
		MUST(fi_tsend(end->side.ep, &end->word, 8, NULL, end->side.peer, TAG, &contexts[0][end->pending]));
}

static void post_receives(struct end *end)
{
	for (; end->pending < burst; end->pending++)
		MUST(fi_trecv(end->side.ep, &end->word, 8, NULL, FI_ADDR_UNSPEC, TAG, 0, &contexts[1][end->pending]));
}

static void post_inject(struct end *end)
{
	MUST(fi_tinject(end->side.ep, &end->word, 8, end->side.peer, TAG));
}

static void post_write(struct end *end)
{
	MUST(fi_write(end->side.ep, &end->word, 8, NULL, end->side.peer, address, key, &contexts[0][end->pending++]));
}

static void post_atomic(struct end *end)
{
	MUST(fi_fetch_atomic(end->side.ep, &end->word, 1, NULL, &fetched, NULL, end->side.peer, address, key, FI_UINT64,
			     FI_SUM, &contexts[0][end->pending++]));
}

static void progress(struct end *end)
{
	fi_cq_read(end->side.cq, NULL, 0);
}

static void read_queue(struct end *end)
{
	struct fi_cq_tagged_entry entries[BURST];
	ssize_t got = fi_cq_read(end->side.cq, entries, end->pending);
	if (got != -FI_EAGAIN) {
		MUST(got);
		end->pending -= got;
	}
}

static void finish(void)
{
	for (;;) {
		if (target.pending)
			step(&target, read_queue);
		if (initiator.pending)
			step(&initiator, read_queue);
		if (!target.pending && !initiator.pending)
			return;
		step(&initiator, progress);
		step(&target, progress);
	}
}

static void sends(void)
{
	step(&target, post_receives);
	step(&initiator, post_sends);
	step(&initiator, read_queue);
}

static void unexpected(void)
{
	step(&initiator, post_inject);
	step(&target, progress);
	step(&target, post_receives);
}

static void injects(void)
{
	step(&target, post_receives);
	step(&initiator, post_inject);
}

static void writes(void)
{
	step(&initiator, post_write);
	step(&target, progress);
}

static void atomics(void)
{
	step(&initiator, post_atomic);
	step(&target, progress);
}

static void measure(const char *row, void (*work)(void), int at_once, struct end *end)
{
	burst = at_once;
	for (int sample = 0; sample <= SAMPLES; sample++) {
		end->is_counted = sample > 0; /* the first one warms up */
		for (int done = 0; done < OPERATIONS; done += burst) {
			work();
			finish();
		}
		if (end->is_counted)
			end_sample(row);
	}
	end->is_counted = 0;
}

int main(void)
{
	struct setup with = { .provider = "ringfab", .extra_caps = FI_RMA | FI_ATOMIC };
	struct fid_mr *mr;
	char name[256];
	size_t len = sizeof name;

	open_endpoint(&initiator.side, with);
	open_endpoint(&target.side, with);
	MUST(fi_getname(&target.side.ep->fid, name, &len));
	if (fi_av_insert(initiator.side.av, name, 1, &initiator.side.peer, 0, NULL) != 1)
		FAIL("fi_av_insert refused the peer's name");
	MUST(fi_mr_reg(target.side.domain, &region, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL));
	key = fi_mr_key(mr);
	address = target.side.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)&region : 0;

	measure("send", sends, 1, &initiator);
	measure("receive", sends, 1, &target);
	measure("send-in-burst", sends, BURST, &initiator);
	measure("receive-in-burst", sends, BURST, &target);
	measure("receive-unexpected", unexpected, 1, &target);
	measure("inject", injects, 1, &initiator);
	measure("write", writes, 1, &initiator);
	measure("write-at-target", writes, 1, &target);
	measure("atomic", atomics, 1, &initiator);
	measure("atomic-at-target", atomics, 1, &target);

	uint64_t additions = 2 * (SAMPLES + 1) * OPERATIONS;
	if (target.word != initiator.word || region != (1 + additions) * initiator.word)
		FAIL("the operations did not all take effect");
}
