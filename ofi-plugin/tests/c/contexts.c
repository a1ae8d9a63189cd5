/* Closing a context of a scalable endpoint with work in flight. */
#include "process.h"
#include <signal.h>
#include <sys/mman.h>

enum { KEY = 7, LONG = 64 << 20 };
static const struct options with = { .caps = FI_MSG | FI_MULTI_RECV | FI_TAGGED | FI_RMA | FI_ATOMIC };
static struct fid_ep *sending[2], *receiving;

/* Memory that is protected once it has been given back, so that a later touch is a crash. */
static char *lend(void)
{
	char *memory = mmap(NULL, LONG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

static void close_and_take_back(struct fid_ep **context, char *memory)
{
	OK(fi_close(&(*context)->fid));
	*context = NULL;
	OK(mprotect(memory, LONG, PROT_NONE));
}

static void open_sending(int index)
{
	OK(fi_tx_context(a.ep, index, NULL, &sending[index], NULL));
	OK(fi_ep_bind(sending[index], &a.tx->fid, FI_TRANSMIT));
	OK(fi_enable(sending[index]));
}

static void open_scalable(void)
{
	open_resources(&a, with);
	a.info->ep_attr->tx_ctx_cnt = a.info->ep_attr->rx_ctx_cnt = 2;
	OK(fi_scalable_ep(a.domain, a.info, &a.ep, NULL));
	OK(fi_scalable_ep_bind(a.ep, &a.av->fid, 0));
	open_sending(0);
	open_sending(1);
	OK(fi_rx_context(a.ep, 0, NULL, &receiving, NULL));
	OK(fi_ep_bind(receiving, &a.rx->fid, FI_RECV));
	OK(fi_enable(receiving));
	OK(fi_enable(a.ep));
}

static void close_contexts(void)
{
	struct fid_ep *all[] = { sending[0], sending[1], receiving };
	for (int i = 0; i < 3; i++)
		if (all[i])
			OK(fi_close(&all[i]->fid));
}

static struct fid_mr *open_target(struct side *side)
{
	struct fid_mr *region;
	open_side(side, with);
	OK(fi_mr_reg(side->domain, lend(), LONG, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
	return region;
}

static void write_through(struct fid_ep *context)
{
	POST(fi_write(context, "x", 1, NULL, a.peer, 0, KEY, context));
	CHECK(success(a.tx).op_context == context);
}

static void serve(void)
{
	open_target(&a);
	meet(test);
	progress_until_cue(test);
}

/* The sender of a long message that is held up half-way. */
static void send_long(void)
{
	open_side(&a, with);
	a.peer = meet(test);
	POST(fi_send(a.ep, lend(), LONG / 2, NULL, a.peer, NULL));
	POST(fi_tinject(a.ep, NULL, 0, a.peer, 2));
	CHECK(outcome(a.tx));
	cue(test);
	progress_until_cue(test);
}

TEST(a_transmit_context_closes_without_the_answers_of_a_stopped_peer)
{
	struct process peer = spawn(serve);
	char *memory = lend();
	open_scalable();
	a.peer = meet(peer);
	write_through(sending[0]);
	stop(peer);
	POST(fi_write(sending[0], memory, 8, NULL, a.peer, 0, KEY, NULL));
	POST(fi_read(sending[0], memory, 8, NULL, a.peer, 0, KEY, NULL));
	POST(fi_read(sending[0], memory, 1 << 20, NULL, a.peer, 0, KEY, NULL));
	POST(fi_tsend(sending[0], memory, 1 << 20, NULL, a.peer, 0, NULL));
	close_and_take_back(&sending[0], memory);
	/* The link has lasted, and the old work is not reported to the context that takes the place. */
	open_sending(0);
	OK(kill(peer.pid, SIGCONT));
	write_through(sending[1]);
	write_through(sending[0]);
	stays_empty(a.tx);
	close_contexts();
	destroy(peer);
}

/* The link fills in the middle of one of them, and another context's read must outlast the close. */
static void close_behind_a_full_link(int kind, size_t len)
{
	struct process peer = spawn(serve);
	char *memory = lend(), read;
	setenv("FI_RINGFAB_LINGER_MS", "3600000", 1);
	open_scalable();
	a.peer = meet(peer);
	for (int i = 0; i < 20; i++)
		write_through(sending[0]);
	stop(peer);
	POST(fi_read(sending[1], &read, 1, NULL, a.peer, 0, KEY, &read));
	for (int i = 0; i < 400; i++)
		POST(kind == 'w'   ? fi_write(sending[0], memory, len, NULL, a.peer, 0, KEY, NULL)
		     : kind == 's' ? fi_send(sending[0], memory, len, NULL, a.peer, NULL)
				   : fi_fetch_atomic(sending[0], memory, len, NULL, memory, NULL, a.peer, 0, KEY, FI_UINT8, FI_SUM, NULL));
	close_and_take_back(&sending[0], memory);
	OK(kill(peer.pid, SIGCONT));
	while (success(a.tx).op_context != &read)
		;
	write_through(sending[1]);
	close_contexts();
	destroy(peer);
}

TEST(a_transmit_context_closes_behind_a_link_full_of_sends) { close_behind_a_full_link('s', 8); }
TEST(a_transmit_context_closes_behind_a_link_full_of_writes) { close_behind_a_full_link('w', 100000); }
TEST(a_transmit_context_closes_behind_a_link_full_of_fetches) { close_behind_a_full_link('f', 8); }

TEST(a_transmit_context_closes_once_a_long_write_has_left)
{
	struct fid_mr *region = open_target(&b);
	char *memory = lend();
	open_scalable();
	a.peer = introduce(b.ep, &a);
	write_through(sending[0]);
	POST(fi_write(sending[0], memory, LONG, NULL, a.peer, 0, KEY, NULL));
	close_and_take_back(&sending[0], memory);
	write_through(sending[1]);
	stays_empty(a.tx);
	close_contexts();
	OK(fi_close(&region->fid));
}

TEST(a_transmit_context_gives_up_a_long_write_to_a_stopped_peer)
{
	struct process peer = spawn(serve);
	char *memory = lend();
	setenv("FI_RINGFAB_LINGER_MS", "100", 1);
	open_scalable();
	a.peer = meet(peer);
	write_through(sending[0]);
	stop(peer);
	POST(fi_write(sending[1], "x", 1, NULL, a.peer, 0, KEY, NULL));
	POST(fi_write(sending[0], memory, LONG, NULL, a.peer, 0, KEY, NULL));
	close_and_take_back(&sending[0], memory);
	EQUAL(failure(a.tx).err, FI_EHOSTUNREACH);
	OK(kill(peer.pid, SIGCONT));
	write_through(sending[1]);
	close_contexts();
	destroy(peer);
}

static void give_up_a_long_message(uint64_t flags)
{
	struct process peer = spawn(send_long);
	char *memory = lend();
	setenv("FI_RINGFAB_LINGER_MS", "100", 1);
	open_scalable();
	meet(peer);
	OK(fi_trecv(receiving, NULL, 0, NULL, FI_ADDR_UNSPEC, 2, 0, NULL));
	success(a.rx);
	stop(peer);
	struct fi_msg room = { .msg_iov = &(struct iovec){ memory, LONG }, .iov_count = 1, .addr = FI_ADDR_UNSPEC };
	OK(fi_recvmsg(receiving, &room, flags));
	close_and_take_back(&receiving, memory);
	OK(kill(peer.pid, SIGCONT));
	/* This returns once the peer has learnt the fate of its message. */
	progress_until_cue(peer);
	stays_empty(a.rx);
	close_contexts();
	destroy(peer);
}

TEST(a_receive_context_gives_up_a_long_message_from_a_stopped_peer)
{
	give_up_a_long_message(0);
}

TEST(a_receive_context_gives_up_a_long_message_in_a_buffer_for_many)
{
	give_up_a_long_message(FI_MULTI_RECV);
}
