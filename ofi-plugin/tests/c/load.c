/* Two processes load each other at once, within what every release allows. The release stage runs these tests with the
 * first release's provider in the spawned process. */
#include "process.h"

enum { UNMATCHED = 1, MATCHED, KEY = 7, WORDS = 512 };

static void (*load)(struct process other);

static void play(struct process other)
{
	open_side(&a, (struct options){ .caps = FI_TAGGED | FI_ATOMIC });
	load(other);
	cue(other);
	progress_until_cue(other);
}

static void play_against_the_test(void)
{
	play(test);
}

static void both(void (*what)(struct process))
{
	load = what;
	struct process other = spawn(play_against_the_test);
	play(other);
	join(other);
}

enum { AHEAD = 4000, FLOOD = 30000 };
static long numbers[FLOOD + WORDS];

/* Every sixteenth message is long, so that credit for bytes runs out too. */
static size_t length_of(long number)
{
	return (number % 16 ? 1 : WORDS) * sizeof(long);
}

static void send_number(long number, uint64_t tag)
{
	POST(fi_tsend(a.ep, &numbers[number], length_of(number), NULL, a.peer, tag, NULL));
}

static void receive_number(long number, uint64_t tag)
{
	long message[WORDS];
	OK(fi_trecv(a.ep, message, sizeof message, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	EQUAL(success(a.rx).len, length_of(number));
	OK(memcmp(message, &numbers[number], length_of(number)));
}

static void flood(struct process other)
{
	a.peer = meet(other);
	for (long i = 0; i < FLOOD + WORDS; i++)
		numbers[i] = i;
	for (long i = 0; i < FLOOD; i++)
		send_number(i, i == AHEAD ? MATCHED : UNMATCHED);
	receive_number(AHEAD, MATCHED);
	for (long i = 0; i < FLOOD; i++)
		if (i != AHEAD)
			receive_number(i, UNMATCHED);
	for (long i = 0; i < FLOOD; i++)
		success(a.tx);
}

TEST(floods_of_unmatched_messages_cross)
{
	both(flood);
}

static void fetch_and_add(struct process other)
{
	enum { SHORT = 20000, LONG = 2000 };
	static uint64_t sums[WORDS], ones[WORDS], tickets[SHORT], rows[LONG][WORDS];
	struct fid_mr *region;
	OK(fi_mr_reg(a.domain, sums, sizeof sums, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
	a.peer = meet(other);
	for (int i = 0; i < WORDS; i++)
		ones[i] = 1;
	for (int i = 0; i < LONG; i++)
		POST(fi_fetch_atomic(a.ep, ones, WORDS, NULL, rows[i], NULL, a.peer, 0, KEY, FI_UINT64, FI_SUM, NULL));
	for (int i = 0; i < SHORT; i++)
		POST(fi_fetch_atomic(a.ep, ones, 1, NULL, &tickets[i], NULL, a.peer, 0, KEY, FI_UINT64, FI_SUM, NULL));
	for (int i = 0; i < LONG + SHORT; i++)
		success(a.tx);
	for (int i = 0; i < LONG; i++)
		EQUAL(rows[i][WORDS - 1], i);
	for (int i = 0; i < SHORT; i++)
		EQUAL(tickets[i], LONG + i);
	cue(other);
	progress_until_cue(other);
	OK(fi_close(&region->fid));
}

TEST(floods_of_fetching_atomics_cross)
{
	both(fetch_and_add);
}
