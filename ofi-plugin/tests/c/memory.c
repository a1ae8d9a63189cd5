/* RMA, atomics, triggered operations and deferred work. */
#include "harness.h"
#include <sys/mman.h>

enum { KEY = 0x5eed, CAPS = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC };
static uint64_t target[1 << 18];

static struct fid_mr *register_memory(uint64_t access)
{
	struct fid_mr *mr;
	OK(fi_mr_reg(b.domain, target, sizeof target, access, 0, KEY, 0, &mr, NULL));
	return mr;
}

TEST(what_is_written_is_read_back_and_counted_at_the_target)
{
	static uint64_t out[1 << 17], in[1 << 17];
	for (size_t i = 0; i < 1 << 17; i++)
		out[i] = i * i;
	open_pair((struct options){ .caps = CAPS | FI_RMA_EVENT, .counted = FI_REMOTE_WRITE | FI_REMOTE_READ });
	struct fid_mr *mr = register_memory(FI_REMOTE_READ | FI_REMOTE_WRITE);
	EQUAL(fi_mr_key(mr), KEY);
	POST(fi_writedata(a.ep, out, sizeof out, NULL, 17, a.peer, 8, KEY, NULL));
	EQUAL(success(a.tx).flags, FI_RMA | FI_WRITE);
	struct fi_cq_tagged_entry entry = success(b.rx);
	CHECK(entry.flags == (FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && entry.data == 17 && entry.len == sizeof out);
	POST(fi_read(a.ep, in, sizeof in, NULL, a.peer, 8, KEY, NULL));
	EQUAL(success(a.tx).flags, FI_RMA | FI_READ);
	CHECK(!memcmp(in, out, sizeof in) && target[3] == 4);
	POST(fi_inject_write(a.ep, &out[3], 8, a.peer, 0, KEY));
	reaches(b.counter, 3);
	EQUAL(target[0], 9);
	OK(fi_close(&mr->fid));
}

TEST(a_fenced_message_follows_a_vectored_write_that_the_region_counts)
{
	static uint64_t out[1 << 17];
	struct iovec from = { out, sizeof out };
	struct fi_rma_iov halves[] = { { sizeof out, sizeof out / 2, KEY }, { 0, sizeof out / 2, KEY } };
	struct fi_msg_rma write = { .msg_iov = &from, .iov_count = 1, .rma_iov = halves, .rma_iov_count = 2 };
	out[0] = 1, out[(1 << 17) - 1] = 2;
	open_pair((struct options){ .caps = CAPS | FI_FENCE | FI_RMA_EVENT });
	struct fid_mr *mr = register_memory(FI_REMOTE_WRITE);
	OK(fi_mr_bind(mr, &b.counter->fid, FI_REMOTE_WRITE));
	OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	write.addr = a.peer;
	POST(fi_writemsg(a.ep, &write, 0));
	POST(fi_sendmsg(a.ep, &(struct fi_msg){ .addr = a.peer }, FI_FENCE));
	success(b.rx);
	CHECK(target[1 << 17] == 1 && target[(1 << 16) - 1] == 2);
	EQUAL(fi_cntr_read(b.counter), 1);
	OK(fi_close(&mr->fid));
}

TEST(basic_registration_uses_virtual_addresses_and_our_keys)
{
	open_pair((struct options){ .caps = CAPS, .mr_mode = FI_MR_BASIC });
	struct fid_mr *mr = register_memory(FI_REMOTE_READ);
	uint64_t value;
	target[5] = 55;
	CHECK(fi_mr_key(mr) != KEY);
	POST(fi_read(a.ep, &value, 8, NULL, a.peer, (uintptr_t)&target[5], fi_mr_key(mr), NULL));
	success(a.tx);
	EQUAL(value, 55);
	OK(fi_close(&mr->fid));
}

TEST(a_bad_key_range_or_right_fails_at_the_initiator)
{
	uint64_t value = 1;
	struct fid_mr *twin;
	open_pair((struct options){ .caps = CAPS });
	struct fid_mr *mr = register_memory(FI_REMOTE_READ);
	EQUAL(fi_mr_reg(b.domain, &value, 8, FI_REMOTE_READ, 0, KEY, 0, &twin, NULL), -FI_ENOKEY);
	POST(fi_read(a.ep, &value, 8, NULL, a.peer, 0, KEY + 1, NULL));
	EQUAL(failure(a.tx).err, FI_EKEYREJECTED);
	POST(fi_read(a.ep, &value, 8, NULL, a.peer, sizeof target - 4, KEY, NULL));
	EQUAL(failure(a.tx).err, FI_EACCES);
	POST(fi_write(a.ep, &value, 8, NULL, a.peer, 0, KEY, NULL));
	EQUAL(failure(a.tx).err, FI_EACCES);
	CHECK(value == 1 && target[0] == 0);
	warm_up();
	OK(fi_close(&mr->fid));
}

TEST(atomics_count_elements_and_fetch_the_old_values)
{
	uint64_t add[] = { 1, 2, 3 }, old[3], compare[] = { 2, 0, 6 };
	struct fi_atomic_attr attr;
	size_t count;
	open_pair((struct options){ .caps = CAPS });
	struct fid_mr *mr = register_memory(FI_REMOTE_READ | FI_REMOTE_WRITE);
	OK(fi_query_atomic(a.domain, FI_DOUBLE, FI_SUM, &attr, 0));
	CHECK(attr.size == 8 && attr.count >= 3);
	EQUAL(fi_atomicvalid(a.ep, FI_DOUBLE, FI_BXOR, &count), -FI_EOPNOTSUPP);
	EQUAL(fi_atomicvalid(a.ep, FI_UINT64, FI_CSWAP, &count), -FI_EOPNOTSUPP);
	EQUAL(fi_fetch_atomicvalid(a.ep, FI_LONG_DOUBLE_COMPLEX, FI_SUM, &count), -FI_EOPNOTSUPP);
	POST(fi_inject_atomic(a.ep, add, 3, a.peer, 0, KEY, FI_UINT64, FI_SUM));
	POST(fi_fetch_atomic(a.ep, add, 3, NULL, old, NULL, a.peer, 0, KEY, FI_UINT64, FI_SUM, NULL));
	EQUAL(success(a.tx).flags, FI_ATOMIC | FI_READ);
	OK(memcmp(old, add, sizeof add));
	POST(fi_compare_atomic(a.ep, add, 3, NULL, compare, NULL, old, NULL, a.peer, 0, KEY, FI_UINT64, FI_CSWAP, NULL));
	success(a.tx);
	CHECK(old[1] == 4 && target[0] == 1 && target[1] == 4 && target[2] == 3);
	POST(fi_fetch_atomic(a.ep, NULL, 1, NULL, old, NULL, a.peer, 8, KEY, FI_UINT64, FI_ATOMIC_READ, NULL));
	success(a.tx);
	EQUAL(old[0], 4);
	OK(fi_close(&mr->fid));
}

TEST(a_fetch_that_changes_a_region_counts_as_a_write_there)
{
	static uint64_t ones[512], old[512];
	/* A short operation and a long one take different paths. */
	const size_t counts[] = { 1, 512 };
	open_pair((struct options){ .caps = CAPS | FI_RMA_EVENT, .counted = FI_REMOTE_WRITE });
	struct fid_mr *mr = register_memory(FI_REMOTE_READ | FI_REMOTE_WRITE);
	struct fid_cntr *reads = open_counter(&b, FI_WAIT_NONE), *writes = open_counter(&b, FI_WAIT_NONE);
	OK(fi_mr_bind(mr, &reads->fid, FI_REMOTE_READ));
	OK(fi_mr_bind(mr, &writes->fid, FI_REMOTE_WRITE));
	warm_up();
	for (int i = 0; i < 2; i++) {
		POST(fi_fetch_atomic(a.ep, ones, counts[i], NULL, old, NULL, a.peer, 0, KEY, FI_UINT64, FI_SUM, NULL));
		POST(fi_compare_atomic(a.ep, ones, counts[i], NULL, ones, NULL, old, NULL, a.peer, 0, KEY, FI_UINT64, FI_CSWAP, NULL));
		POST(fi_fetch_atomic(a.ep, NULL, counts[i], NULL, old, NULL, a.peer, 0, KEY, FI_UINT64, FI_ATOMIC_READ, NULL));
		success(a.tx), success(a.tx), success(a.tx);
		reaches(reads, 3 * (i + 1));
		EQUAL(fi_cntr_read(writes), 2 * (i + 1));
	}
	OK(fi_mr_bind(mr, &writes->fid, FI_REMOTE_READ | FI_REMOTE_WRITE));
	for (int i = 0; i < 2; i++) {
		POST(fi_fetch_atomic(a.ep, ones, counts[i], NULL, old, NULL, a.peer, 0, KEY, FI_UINT64, FI_SUM, NULL));
		success(a.tx);
		reaches(writes, 5 + i);
	}
	EQUAL(fi_cntr_read(b.counter), 0);
	OK(fi_close(&mr->fid));
	OK(fi_close(&reads->fid) | fi_close(&writes->fid));
}

static void use_all_of_memory(int mr_mode)
{
	static uint64_t out[1 << 17], in[1 << 17];
	uint64_t on_stack = 40, two = 2, old;
	struct fid_mr *mr;
	open_pair((struct options){ .caps = CAPS | FI_RMA_EVENT, .mr_mode = mr_mode });
	EQUAL(fi_mr_reg(b.domain, NULL, 8, FI_REMOTE_READ, 0, 0, 0, &mr, NULL), -FI_EINVAL);
	EQUAL(fi_mr_reg(b.domain, target, SIZE_MAX, FI_REMOTE_READ, 0, 0, 0, &mr, NULL), -FI_EINVAL);
	OK(fi_mr_reg(b.domain, NULL, SIZE_MAX, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL));
	OK(fi_mr_bind(mr, &b.counter->fid, FI_REMOTE_WRITE));
	uint64_t key = fi_mr_key(mr), *later = malloc(sizeof out);
	memset(out, 7, sizeof out);
	POST(fi_write(a.ep, out, sizeof out, NULL, a.peer, (uintptr_t)later, key, NULL));
	POST(fi_read(a.ep, in, sizeof in, NULL, a.peer, (uintptr_t)later, key, NULL));
	POST(fi_fetch_atomic(a.ep, &two, 1, NULL, &old, NULL, a.peer, (uintptr_t)&on_stack, key, FI_UINT64, FI_SUM, NULL));
	POST(fi_write(a.ep, &two, 8, NULL, a.peer, (uintptr_t)target, key, NULL));
	POST(fi_write(a.ep, NULL, 0, NULL, a.peer, 8, key, NULL));
	for (int i = 0; i < 5; i++)
		success(a.tx);
	reaches(b.counter, 4);
	CHECK(!memcmp(in, out, sizeof in) && !memcmp(later, out, sizeof out));
	CHECK(old == 40 && on_stack == 42 && target[0] == 2);
	OK(fi_close(&mr->fid));
	free(later);
}

TEST(all_of_memory_is_reached_by_offsets)
{
	use_all_of_memory(0);
}

TEST(all_of_memory_is_reached_by_virtual_addresses)
{
	use_all_of_memory(FI_MR_BASIC);
}

TEST(a_hole_in_all_of_memory_fails_at_the_initiator)
{
	uint64_t value = 1;
	struct fid_mr *mr, *read_only;
	size_t page = getpagesize();
	open_pair((struct options){ .caps = CAPS });
	OK(fi_mr_reg(b.domain, NULL, SIZE_MAX, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
	OK(fi_mr_reg(b.domain, NULL, SIZE_MAX, FI_REMOTE_READ, 0, KEY + 1, 0, &read_only, NULL));
	warm_up();
	char *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	OK(munmap(pages + page, page));
	uint64_t hole = (uintptr_t)pages + page, bad[] = { 0, 8, hole, hole - 4, 1ull << 63, -16ull, -4ull };
	for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
		POST(fi_read(a.ep, &value, 8, NULL, a.peer, bad[i], KEY, NULL));
		POST(fi_write(a.ep, &value, 8, NULL, a.peer, bad[i], KEY, NULL));
		POST(fi_atomic(a.ep, &value, 1, NULL, a.peer, bad[i], KEY, FI_UINT64, FI_SUM, NULL));
		for (int each = 0; each < 3; each++)
			EQUAL(failure(a.tx).err, FI_EACCES);
	}
	POST(fi_write(a.ep, &value, 8, NULL, a.peer, (uintptr_t)pages, KEY + 1, NULL));
	EQUAL(failure(a.tx).err, FI_EACCES);
	OK(mprotect(pages, page, PROT_READ));
	POST(fi_write(a.ep, &value, 8, NULL, a.peer, (uintptr_t)pages, KEY, NULL));
	EQUAL(failure(a.tx).err, FI_EACCES);
	POST(fi_read(a.ep, &value, 8, NULL, a.peer, hole - 8, KEY, NULL));
	success(a.tx);
	EQUAL(value, 0);
	OK(fi_close(&mr->fid) | fi_close(&read_only->fid));
}

TEST(an_enabled_endpoint_takes_a_shared_transmit_context_and_counters)
{
	uint64_t value = 1;
	struct fid_stx *transmit;
	open_pair((struct options){ .caps = CAPS });
	struct fid_mr *mr = register_memory(FI_REMOTE_READ | FI_REMOTE_WRITE);
	struct fid_cntr *reads = open_counter(&a, FI_WAIT_NONE), *sends = open_counter(&a, FI_WAIT_NONE);
	warm_up();
	OK(fi_stx_context(a.domain, NULL, &transmit, NULL));
	OK(fi_ep_bind(a.ep, &transmit->fid, 0));
	OK(fi_ep_bind(a.ep, &a.counter->fid, FI_WRITE));
	OK(fi_ep_bind(a.ep, &reads->fid, FI_READ));
	EQUAL(fi_ep_bind(a.ep, &b.counter->fid, FI_READ), -FI_EINVAL);
	POST(fi_inject_write(a.ep, &value, 8, a.peer, 0, KEY));
	POST(fi_read(a.ep, &value, 8, NULL, a.peer, 0, KEY, NULL));
	success(a.tx);
	reaches(a.counter, 1);
	reaches(reads, 1);

	/* A counter of sends sees the default level of an inject. */
	OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | FI_MATCH_COMPLETE }));
	OK(fi_ep_bind(a.ep, &sends->fid, FI_SEND));
	POST(fi_inject(a.ep, "x", 1, a.peer));
	stays_empty(a.tx);
	EQUAL(fi_cntr_read(sends), 0);
	OK(fi_recv(b.ep, &value, 8, NULL, FI_ADDR_UNSPEC, NULL));
	success(b.rx);
	reaches(sends, 1);

	EQUAL(fi_close(&transmit->fid), -FI_EBUSY);
	EQUAL(fi_close(&reads->fid), -FI_EBUSY);
	OK(fi_close(&a.ep->fid));
	a.ep = NULL;
	OK(fi_close(&transmit->fid) | fi_close(&reads->fid) | fi_close(&sends->fid) | fi_close(&mr->fid));
}

TEST(triggered_sends_start_in_threshold_order)
{
	struct fi_triggered_context triggers[2];
	open_pair((struct options){ .caps = CAPS | FI_TRIGGER });
	for (int i = 0; i < 2; i++) {
		triggers[i] = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD, .trigger.threshold = { a.counter, 5 - i } };
		OK(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){ .addr = a.peer, .tag = i, .context = &triggers[i] }, FI_TRIGGER));
		OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 1, NULL));
	}
	OK(fi_cntr_add(a.counter, 3));
	stays_empty(b.rx);
	OK(fi_cntr_add(a.counter, 3));
	EQUAL(success(b.rx).tag, 1);
	EQUAL(success(b.rx).tag, 0);
	CHECK(success(a.tx).op_context == &triggers[1]);
}

TEST(deferred_work_chains_through_counters_and_can_be_withdrawn)
{
	uint64_t value = 7;
	open_pair((struct options){ .caps = CAPS | FI_TRIGGER });
	struct fid_mr *mr = register_memory(FI_REMOTE_WRITE);
	struct fid_cntr *written = open_counter(&a, FI_WAIT_NONE), *last = open_counter(&a, FI_WAIT_NONE);
	struct fi_op_rma write = { .ep = a.ep, .msg = { .msg_iov = &(struct iovec){ &value, 8 }, .iov_count = 1,
							.addr = a.peer, .rma_iov_count = 1,
							.rma_iov = &(struct fi_rma_iov){ 0, 8, KEY } } };
	struct fi_deferred_work first = { .threshold = 2, .triggering_cntr = a.counter, .completion_cntr = written,
					  .op_type = FI_OP_WRITE, .op.rma = &write };
	struct fi_deferred_work second = { .threshold = 1, .triggering_cntr = written, .op_type = FI_OP_CNTR_ADD,
					   .op.cntr = &(struct fi_op_cntr){ last, 10 } };
	struct fi_deferred_work cancelled = second, flushed = second;
	flushed.triggering_cntr = last;
	OK(fi_control(&a.domain->fid, FI_QUEUE_WORK, &first));
	OK(fi_control(&a.domain->fid, FI_QUEUE_WORK, &second));
	OK(fi_control(&a.domain->fid, FI_QUEUE_WORK, &cancelled));
	OK(fi_control(&a.domain->fid, FI_QUEUE_WORK, &flushed));
	OK(fi_control(&a.domain->fid, FI_CANCEL_WORK, &cancelled));
	OK(fi_control(&a.domain->fid, FI_FLUSH_WORK, &flushed));
	OK(fi_cntr_add(a.counter, 1));
	OK(fi_cntr_adderr(a.counter, 1));
	reaches(last, 10);
	stays_empty(a.tx);
	CHECK(target[0] == 7 && fi_cntr_read(last) == 10);
	OK(fi_close(&written->fid));
	OK(fi_close(&last->fid));
	OK(fi_close(&mr->fid));
}
