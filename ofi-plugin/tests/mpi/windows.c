/* MPI's one-sided calls, with every result checked, on a "fixed" or a "dynamic" window.
 * Each kind of call is made ROUNDS times, so a library that turns one into messages shows in the stats hook. */
#include "check.h"
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 1000, LONG = 100000 };

static struct memory {
	long block[LONG], words[ROUNDS], sum, tickets, baton;
} *memory;
static MPI_Win window;
static MPI_Aint base_at_right;
static int left, right;

#define AT_RIGHT(field) right, base_at_right + offsetof(struct memory, field)

static long pattern(int sender, int i) { return sender * 1000003L + i; }

static void open_window(int is_dynamic)
{
	/* Without these promises the libraries do atomic operations by messages, or under a lock. */
	static const char *promises[][2] = {
		{ "disable_shm_accumulate", "true" }, { "accumulate_ops", "same_op" }, { "acc_single_intrinsic", "true" },
	};
	MPI_Info info;
	MPI_Aint base = 0;
	MPI_Info_create(&info);
	for (size_t i = 0; i < sizeof promises / sizeof *promises; i++)
		MPI_Info_set(info, promises[i][0], promises[i][1]);
	memory = calloc(1, sizeof *memory);
	if (is_dynamic) {
		MPI_Win_create_dynamic(info, WORLD, &window);
		MPI_Win_attach(window, memory, sizeof *memory);
		MPI_Get_address(memory, &base);
	} else {
		MPI_Win_create(memory, sizeof *memory, 1, info, WORLD, &window);
	}
	MPI_Info_free(&info);
	MPI_Sendrecv(&base, 1, MPI_AINT, left, 0, &base_at_right, 1, MPI_AINT, right, 0, WORLD, MPI_STATUS_IGNORE);
}

static void puts_and_gets(void)
{
	static long out[LONG], in[LONG + ROUNDS];
	for (int i = 0; i < LONG; i++)
		out[i] = pattern(rank, i);
	MPI_Win_fence(0, window);
	MPI_Put(out, LONG, MPI_LONG, AT_RIGHT(block), LONG, MPI_LONG, window);
	for (int i = 0; i < ROUNDS; i++)
		MPI_Put(&out[i], 1, MPI_LONG, AT_RIGHT(words[i]), 1, MPI_LONG, window);
	MPI_Win_fence(0, window);
	MPI_Get(in, LONG, MPI_LONG, AT_RIGHT(block), LONG, MPI_LONG, window);
	for (int i = 0; i < ROUNDS; i++)
		MPI_Get(&in[LONG + i], 1, MPI_LONG, AT_RIGHT(words[i]), 1, MPI_LONG, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	for (int i = 0; i < LONG; i++)
		CHECK(memory->block[i] == pattern(left, i) && in[i] == out[i]);
	for (int i = 0; i < ROUNDS; i++)
		CHECK(memory->words[i] == pattern(left, i) && in[LONG + i] == out[i]);
}

static void atomics(void)
{
	MPI_Win_lock_all(0, window);
	for (long round = 0; round < ROUNDS; round++) {
		long one = 1, next = round + 1, ticket, baton;
		MPI_Accumulate(&next, 1, MPI_LONG, AT_RIGHT(sum), 1, MPI_LONG, MPI_SUM, window);
		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, AT_RIGHT(tickets), MPI_SUM, window);
		MPI_Compare_and_swap(&next, &round, &baton, MPI_LONG, AT_RIGHT(baton), window);
		MPI_Win_flush(right, window);
		CHECK(ticket == round && baton == round);
	}
	MPI_Win_unlock_all(window);
	MPI_Barrier(WORLD);
	MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED, window);
	CHECK(memory->sum == ROUNDS * (ROUNDS + 1) / 2 && memory->tickets == ROUNDS && memory->baton == ROUNDS);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	CHECK(argc == 2);
	open_window(!strcmp(argv[1], "dynamic"));
	puts_and_gets();
	atomics();
	MPI_Win_free(&window);
	if (!rank)
		printf("%d ranks agree\n", ranks);
	return MPI_Finalize();
}
