/* The latency and rate works of ofi.c, as an MPI program of two ranks does them, and the allreduce work of group.rs. */
#include "timing.h"
#include <mpi.h>

static int rank;
static long turn;

/* One message, from the rank `from` to the other. */
static void pass(int from, char *bytes, int size)
{
	if (rank == from)
		MPI_Send(bytes, size, MPI_CHAR, !rank, 0, MPI_COMM_WORLD);
	else
		MPI_Recv(bytes, size, MPI_CHAR, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void round_trip(char *bytes, int size)
{
	turn++;
	if (rank == 0)
		stamp(bytes, size, turn);
	pass(0, bytes, size);
	pass(1, bytes, size);
	check_stamp(bytes, size, turn);
}

/* MPI lets no two pending receives share a buffer. */
static void batch(char *bytes, int size)
{
	static MPI_Request pending[BATCH];
	static MPI_Status ends[BATCH];
	char *last = bytes + (BATCH - 1) * (size_t)size;
	turn++;
	if (rank == 0)
		stamp(last, size, turn);
	for (MPI_Request *request = pending; bytes <= last; bytes += size, request++)
		if (rank == 0)
			MPI_Isend(bytes, size, MPI_CHAR, 1, 1, MPI_COMM_WORLD, request);
		else
			MPI_Irecv(bytes, size, MPI_CHAR, 0, 1, MPI_COMM_WORLD, request);
	MPI_Waitall(BATCH, pending, ends);
	check_stamp(last, size, turn);
	pass(1, last, 0);
}

static void sum(double *values, int count)
{
	values[0] = values[count - 1] = ++turn;
	MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	if (values[0] != 2.0 * turn || values[count - 1] != 2.0 * turn)
		FAIL("turn %ld has a wrong sum", turn);
}

int main(int argc, char **argv)
{
	int size = argc == 3 ? atoi(argv[2]) : 0, is_rate = size && !strcmp(argv[1], "rate");
	int is_sum = size && !strcmp(argv[1], "allreduce");
	if (size < 8 || (!is_rate && !is_sum && strcmp(argv[1], "latency")))
		FAIL("usage: mpi latency|rate|allreduce SIZE");
	char *bytes = calloc(BATCH, size);
	alarm(40);
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	pin(rank);
	if (is_sum) {
		double took = TIMED(small_or_large(size, 2000, 100), sum((double *)bytes, size / 8));
		if (rank == 0)
			printf("%.3f us each\n", took * 1e6);
		return MPI_Finalize();
	}
	double each = is_rate ? TIMED(small_or_large(size, 150, 3), batch(bytes, size)) / BATCH
			      : TIMED(small_or_large(size, 2000, 100), round_trip(bytes, size)) / 2;
	if (rank == 0 && is_rate)
		print_stream(each, size, 0);
	else if (rank == 0)
		printf("%.3f us one way\n", each * 1e6);
	return MPI_Finalize();
}
