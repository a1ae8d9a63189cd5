/* A peer that stops, dies or restarts harms no other, and leaves nothing waiting. */
#include "process.h"
#include <arpa/inet.h>

enum { TAG = 1, KEY = 7 };
static const struct options everything = { .caps = FI_TAGGED | FI_RMA | FI_DIRECTED_RECV };
static char memory[4096];

static void serve(void)
{
	struct fid_mr *region;
	open_side(&a, everything);
	OK(fi_mr_reg(a.domain, memory, sizeof memory, FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
	link_up(test);
	progress_until_cue(test);
}

static ssize_t inject_write(fi_addr_t to, size_t len)
{
	return fi_inject_write(a.ep, memory, len, to, 0, KEY);
}

static ssize_t plain_write(fi_addr_t to, size_t len)
{
	return fi_write(a.ep, memory, len, NULL, to, 0, KEY, NULL);
}

static void write_past_a_stopped_peer(ssize_t (*post)(fi_addr_t, size_t), size_t len)
{
	struct process stopped = spawn(serve), healthy = spawn(serve);
	open_side(&a, everything);
	fi_addr_t to_stopped = link_up(stopped), to_healthy = link_up(healthy);
	stop(stopped);
	/* Short writes then take what room the first kind has left. */
	for (int pass = 0; pass < 2; pass++, len = 8)
		for (int posts = 0, refusals = 0; posts < 200000 && refusals < 20; posts++)
			if (post(to_stopped, len))
				refusals++, progress();
	POST(inject_write(to_healthy, sizeof memory));
	POST(fi_write(a.ep, memory, 8, NULL, to_healthy, 0, KEY, &healthy));
	while (success(a.tx).op_context != &healthy)
		;
	cue(healthy);
	join(healthy);
	destroy(stopped);
	/* What the dead peer never took is lost, and the close may say so. */
	fi_close(&a.ep->fid);
	a.ep = NULL;
}

TEST(injected_writes_to_a_stopped_peer_leave_room_for_a_healthy_one)
{
	write_past_a_stopped_peer(inject_write, sizeof memory);
}

TEST(plain_writes_to_a_stopped_peer_leave_room_for_a_healthy_one)
{
	write_past_a_stopped_peer(plain_write, 8);
}

enum { LONG = 1 << 20, RECEIVES = 4 };

static void announce_long_messages(void)
{
	static char message[LONG];
	open_side(&a, everything);
	a.peer = link_up(test);
	for (int i = 0; i < 2 * RECEIVES; i++)
		POST(fi_tsend(a.ep, message, LONG, NULL, a.peer, TAG, NULL));
	POST(fi_tinject(a.ep, NULL, 0, a.peer, 0));
	progress_until_cue(test);
}

static void send_a_short_message(void)
{
	open_side(&a, everything);
	a.peer = link_up(test);
	progress_until_cue(test);
	POST(fi_tinject(a.ep, "short", 6, a.peer, TAG));
	progress_until_cue(test);
}

TEST(a_stalled_sender_of_long_messages_does_not_take_every_wildcard_receive)
{
	static char buffers[RECEIVES][LONG];
	struct process stalled = spawn(announce_long_messages), healthy = spawn(send_a_short_message);
	open_side(&a, everything);
	link_up(healthy);
	link_up(stalled);
	/* The empty message follows the announcements. */
	OK(fi_trecv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	success(a.rx);
	stop(stalled);
	for (int i = 0; i < RECEIVES; i++)
		OK(fi_trecv(a.ep, buffers[i], LONG, NULL, FI_ADDR_UNSPEC, TAG, 0, buffers[i]));
	cue(healthy);
	OK(strcmp(success(a.rx).op_context, "short"));
	cue(healthy);
	join(healthy);
	destroy(stalled);
}

TEST(a_directed_receive_fails_whether_it_is_posted_before_or_after_its_peer_dies)
{
	int before, after;
	struct process peer = spawn(serve);
	open_side(&a, everything);
	a.peer = link_up(peer);
	OK(fi_trecv(a.ep, memory, 8, NULL, a.peer, TAG, 0, &before));
	destroy(peer);
	CHECK(failure(a.rx).op_context == &before);
	OK(fi_trecv(a.ep, memory, 8, NULL, a.peer, TAG, 0, &after));
	CHECK(failure(a.rx).op_context == &after);
}

static void take_over_a_port(void)
{
	struct sockaddr_in name;
	char port[8];
	hear(test, &name, sizeof name);
	snprintf(port, sizeof port, "%d", ntohs(name.sin_port));
	open_side(&a, (struct options){ .service = port });
	cue(test);
	OK(fi_trecv(a.ep, memory, 8, NULL, FI_ADDR_UNSPEC, TAG, 0, NULL));
	EQUAL(success(a.rx).len, 6);
	cue(test);
	progress_until_cue(test);
}

TEST(a_send_to_a_server_that_restarted_unnoticed_arrives_or_fails)
{
	struct sockaddr_in name;
	struct process first = spawn(serve), second = spawn(take_over_a_port);
	open_side(&a, everything);
	a.peer = link_up(first);
	OK(fi_av_lookup(a.av, a.peer, &name, &(size_t){ sizeof name }));
	destroy(first);
	tell(second, &name, sizeof name);
	compute_until_cue(second);
	usleep(50000);
	POST(fi_tsend(a.ep, "again", 6, NULL, a.peer, TAG, NULL));
	if (outcome(a.tx)) {
		POST(fi_tsend(a.ep, "again", 6, NULL, a.peer, TAG, NULL));
		success(a.tx);
	}
	compute_until_cue(second);
	cue(second);
	join(second);
}
