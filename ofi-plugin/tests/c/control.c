/* Control calls on one thread, while another moves data. */
#include "harness.h"
#include <stdatomic.h>

static atomic_bool is_over;

static void *register_and_open(void *unused)
{
	static char memory[8];
	for (int round = 0; round < 200; round++) {
		struct fid_mr *regions[64];
		struct fid_cq *cq;
		for (int i = 0; i < 64; i++)
			OK(fi_mr_reg(b.domain, memory, sizeof memory, FI_REMOTE_READ, 0, 100 + i, 0, &regions[i], NULL));
		OK(fi_cq_open(b.domain, &(struct fi_cq_attr){ .size = 4 }, &cq, NULL));
		OK(fi_close(&open_counter(&b, FI_WAIT_NONE)->fid) | fi_close(&cq->fid));
		for (int i = 0; i < 64; i++)
			OK(fi_close(&regions[i]->fid));
	}
	is_over = true;
	return unused;
}

TEST(control_calls_are_thread_safe_in_the_domain_model)
{
	uint64_t target = 0, one = 1, old, count = 0;
	struct fid_mr *region;
	pthread_t thread;
	open_pair((struct options){ .caps = FI_TAGGED | FI_ATOMIC, .threading = FI_THREAD_DOMAIN });
	OK(fi_mr_reg(b.domain, &target, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &region, NULL));
	/* This thread has the lock's bias by the time that the other comes. */
	for (int i = 0; i < 1000; i++)
		fi_cq_read(b.tx, NULL, 0);
	OK(pthread_create(&thread, NULL, register_and_open, NULL));
	do {
		POST(fi_fetch_atomic(a.ep, &one, 1, NULL, &old, NULL, a.peer, 0, 1, FI_UINT64, FI_SUM, NULL));
		success(a.tx);
		EQUAL(old, count++);
	} while (!is_over);
	OK(pthread_join(thread, NULL));
	OK(fi_close(&region->fid));
}

static void *bind_again_and_again(void *ep)
{
	while (!is_over) {
		struct fid_ep *passing;
		OK(fi_ep_bind(ep, &b.rx->fid, FI_RECV));
		OK(fi_endpoint(b.domain, b.info, &passing, NULL));
		OK(fi_ep_bind(passing, &b.rx->fid, FI_RECV));
		OK(fi_close(&passing->fid));
	}
	return NULL;
}

TEST(an_unknown_sender_is_named_while_another_thread_binds_to_the_queue)
{
	const struct options with = { .caps = FI_TAGGED | FI_SOURCE | FI_SOURCE_ERR };
	struct fid_ep *first;
	pthread_t thread;
	open_side(&a, with);
	open_resources(&b, with);
	/* It is bound first, so a reader asks it first. */
	OK(fi_endpoint(b.domain, b.info, &first, NULL));
	OK(fi_ep_bind(first, &b.rx->fid, FI_RECV));
	b.ep = open_endpoint(&b, b.info, with);
	a.peer = introduce(b.ep, &a);
	OK(pthread_create(&thread, NULL, bind_again_and_again, first));
	for (int i = 0; i < 500; i++) {
		OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
		POST(fi_tinject(a.ep, NULL, 0, a.peer, 0));
		EQUAL(failure(b.rx).err_data_size, sizeof(struct sockaddr_in));
	}
	is_over = true;
	OK(pthread_join(thread, NULL));
	OK(fi_close(&first->fid));
}
