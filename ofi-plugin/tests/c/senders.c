/* What a sender was told is over, or has posted on an open link, arrives with no further call from it. */
#include "process.h"

enum { TAG = 1, WORDS = 128, BURST = 16, FLOOD = 2000 };

/* A test sets these before it spawns its sender. */
static long count;
static size_t words = WORDS;
static bool is_linked;

static long messages[FLOOD][WORDS];

static void open_towards(struct process other)
{
	open_side(&a, (struct options){ .counted = FI_SEND });
	a.peer = is_linked ? link_up(other) : meet(other);
}

static long *numbered(long number)
{
	messages[number][0] = messages[number][words - 1] = number;
	return messages[number];
}

static void receive(long number)
{
	long message[WORDS];
	OK(fi_trecv(a.ep, message, sizeof message, NULL, FI_ADDR_UNSPEC, TAG, 0, NULL));
	EQUAL(success(a.rx).len, words * sizeof(long));
	OK(memcmp(message, numbered(number), words * sizeof(long)));
}

static void inject_all(void)
{
	for (long i = 0; i < count; i++)
		POST(fi_tinject(a.ep, numbered(i), words * sizeof(long), a.peer, TAG));
}

static void post_all(void)
{
	for (long i = 0; i < count; i++)
		POST(fi_tsend(a.ep, numbered(i), words * sizeof(long), NULL, a.peer, TAG, NULL));
}

static void send_all_and_read_the_entries(void)
{
	post_all();
	for (long i = 0; i < count; i++)
		success(a.tx);
}

static void send_all_and_read_the_counter(void)
{
	post_all();
	reaches(a.counter, count + is_linked);
}

static void (*send_all)(void);

static void send_and_compute(void)
{
	open_towards(test);
	send_all();
	compute_until_cue(test);
	close_side(&a);
}

static void arrives_while_the_sender_computes(void (*way)(void), long how_many)
{
	send_all = way, count = how_many;
	struct process sender = spawn(send_and_compute);
	open_towards(sender);
	for (long i = 0; i < count; i++)
		receive(i);
	cue(sender);
	join(sender);
}

TEST(an_inject_to_a_new_peer_arrives_while_the_sender_computes)
{
	arrives_while_the_sender_computes(inject_all, 1);
}

TEST(a_flood_of_injects_arrives_while_the_sender_computes)
{
	arrives_while_the_sender_computes(inject_all, FLOOD);
}

TEST(sends_with_entries_arrive_while_the_sender_computes)
{
	arrives_while_the_sender_computes(send_all_and_read_the_entries, FLOOD);
}

TEST(counted_sends_arrive_while_the_sender_computes)
{
	arrives_while_the_sender_computes(send_all_and_read_the_counter, FLOOD);
}

TEST(a_burst_on_an_open_link_arrives_while_the_sender_computes)
{
	is_linked = true, words = 2;
	arrives_while_the_sender_computes(post_all, BURST);
}

static void post_and_exit(void)
{
	open_towards(test);
	compute_until_cue(test);
	post_all();
}

TEST(a_burst_on_an_open_link_arrives_although_the_sender_exits_without_closing)
{
	is_linked = true, words = 2, count = BURST;
	struct process sender = spawn(post_and_exit);
	open_towards(sender);
	cue(sender);
	join(sender);
	for (long i = 0; i < count; i++)
		receive(i);
}

static void send_and_close(void)
{
	open_towards(test);
	send_all();
	close_side(&a);
	cue(test);
}

static void survives_the_close_for_a_slow_receiver(void (*way)(void))
{
	send_all = way, count = FLOOD;
	struct process sender = spawn(send_and_close);
	open_towards(sender);
	for (long i = 0; i < count; i++) {
		receive(i);
		if (!has_cued(sender))
			usleep(5000);
	}
	join(sender);
}

TEST(injects_survive_the_close_for_a_slow_receiver)
{
	survives_the_close_for_a_slow_receiver(inject_all);
}

TEST(completed_sends_survive_the_close_for_a_slow_receiver)
{
	survives_the_close_for_a_slow_receiver(send_all_and_read_the_entries);
}

/* Tells the test how many it injected, once it has closed. */
static void inject_what_is_accepted_and_close(void)
{
	long accepted = 0;
	open_towards(test);
	compute_until_cue(test);
	for (int refusals = 0; accepted < count && refusals < 20; progress()) {
		ssize_t status = fi_tinject(a.ep, numbered(accepted), words * sizeof(long), a.peer, TAG);
		CHECK(!status || status == -FI_EAGAIN);
		status ? refusals++ : accepted++;
	}
	close_side(&a);
	tell(test, &accepted, sizeof accepted);
}

/* Returns how many the provider accepted. */
static long receive_once_the_sender_has_gone(void)
{
	long accepted;
	count = BURST;
	struct process sender = spawn(inject_what_is_accepted_and_close);
	open_towards(sender);
	cue(sender);
	hear(sender, &accepted, sizeof accepted);
	join(sender);
	for (long i = 0; i < accepted; i++)
		receive(i);
	return accepted;
}

TEST(an_inject_to_a_new_peer_that_makes_no_calls_is_refused_or_survives_the_close)
{
	receive_once_the_sender_has_gone();
}

TEST(injects_on_an_open_link_survive_the_close_for_a_receiver_that_makes_no_calls)
{
	is_linked = true;
	EQUAL(receive_once_the_sender_has_gone(), BURST);
}
