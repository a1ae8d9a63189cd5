/* Ranks that keep different paces. The arguments are the name of one pattern, so that each starts with no links, and a
 * path for a file by which a rank that makes no MPI calls is told to go on. */
#include "check.h"
#include <string.h>
#include <unistd.h>

enum { DATA = 1, WORDS = 256 };
static int last;
static const char *flag;

static void raise_flag(void)
{
	FILE *file = fopen(flag, "w");
	CHECK(file && !fclose(file));
}

static void compute_until_flag(void)
{
	for (int waits = 0; access(flag, F_OK); waits++) {
		CHECK(waits < 3000);
		usleep(10000);
	}
	CHECK(!unlink(flag));
}

static void send_numbered(int number, int to)
{
	MPI_Send((int[WORDS]){ number, [WORDS - 1] = rank }, WORDS, MPI_INT, to, DATA, WORLD);
}

static void receive_numbered(int number, int from)
{
	int message[WORDS];
	MPI_Recv(message, WORDS, MPI_INT, from, DATA, WORLD, MPI_STATUS_IGNORE);
	CHECK(message[0] == number && message[WORDS - 1] == from);
}

/* The sender is in MPI_Finalize for seconds before the receiver has the tail. */
static void slow_consumer(void)
{
	for (int i = 0; i < 1500; i++) {
		if (rank == 0)
			send_numbered(i, last);
		if (rank == last) {
			receive_numbered(i, 0);
			usleep(2000);
		}
	}
}

/* The senders have nothing left but to finalize when the receiver makes its first call. */
static void late_receiver(void)
{
	enum { EACH = 20 };
	if (rank == last)
		sleep(3);
	for (int i = 0; i < EACH; i++) {
		if (rank != last)
			send_numbered(i, last);
		for (int from = 0; rank == last && from < last; from++)
			receive_numbered(i, from);
	}
}

static void sends_before_a_barrier(void)
{
	enum { COUNT = 20000 };
	static MPI_Request sends[COUNT];
	static MPI_Status statuses[COUNT];
	static long numbers[COUNT];
	for (long i = 0; i < COUNT; i++) {
		numbers[i] = i;
		MPI_Isend(&numbers[i], 1, MPI_LONG, (rank + 1) % ranks, DATA, WORLD, &sends[i]);
	}
	MPI_Barrier(WORLD);
	for (long i = 0, number; i < COUNT; i++) {
		MPI_Recv(&number, 1, MPI_LONG, (rank + last) % ranks, DATA, WORLD, MPI_STATUS_IGNORE);
		CHECK(number == i);
	}
	MPI_Waitall(COUNT, sends, statuses);
}

/* Among eight ranks, MPI_Init makes no link between the first and this one. */
enum { STRANGER = 3 };

static void send_then_compute(void)
{
	int value = rank ? 0 : 42;
	if (rank == 0) {
		MPI_Send(&value, 1, MPI_INT, STRANGER, DATA, WORLD);
		compute_until_flag();
	}
	if (rank == STRANGER) {
		MPI_Recv(&value, 1, MPI_INT, 0, DATA, WORLD, MPI_STATUS_IGNORE);
		CHECK(value == 42);
		raise_flag();
	}
}

static void broadcast_then_compute(void)
{
	int value = rank ? 0 : 42;
	MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
	CHECK(value == 42);
	if (rank == 0)
		compute_until_flag();
	if (rank == STRANGER)
		raise_flag();
}

static const struct {
	const char *name;
	void (*run)(void);
} patterns[] = {
	{ "slow-consumer", slow_consumer },
	{ "late-receiver", late_receiver },
	{ "sends-before-a-barrier", sends_before_a_barrier },
	{ "send-then-compute", send_then_compute },
	{ "broadcast-then-compute", broadcast_then_compute },
};

int main(int argc, char **argv)
{
	size_t chosen = 0;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	CHECK(argc == 3);
	last = ranks - 1, flag = argv[2];
	while (strcmp(patterns[chosen].name, argv[1]))
		CHECK(++chosen < sizeof patterns / sizeof *patterns);
	patterns[chosen].run();
	/* No barrier comes first: it would make the senders wait for their receivers. */
	int status = MPI_Finalize();
	printf("rank %d is done\n", rank);
	return status;
}
