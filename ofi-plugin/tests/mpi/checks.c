/* MPI's messages and collectives, with every result checked. */
#include "check.h"
#include <stdlib.h>
#include <string.h>

enum { LONGEST = 1 << 20 };
static int left, right;
static int out[LONGEST], in[LONGEST];

static int pattern(int sender, int i) { return sender * 1000003 + i; }

static void fill(int count)
{
	for (int i = 0; i < count; i++)
		out[i] = pattern(rank, i);
}

static void check_from(int sender, const int *values, int count)
{
	for (int i = 0; i < count; i++)
		CHECK(values[i] == pattern(sender, i));
}

static void ring_of_every_size(void)
{
	for (int count = 0; count <= LONGEST; count = count ? count * 16 : 1) {
		MPI_Sendrecv(out, count, MPI_INT, right, 1, in, count, MPI_INT, left, 1, WORLD, MPI_STATUS_IGNORE);
		check_from(left, in, count);
	}
}

/* Each sender's messages must come in order, whatever their size. */
static void wildcards(void)
{
	enum { EACH = 6 };
	int *next = calloc(ranks, sizeof *next), count;
	MPI_Status status;
	for (int tag = 0; rank && tag < EACH; tag++)
		(tag % 3 ? MPI_Send : MPI_Ssend)(out, tag % 2 ? 100000 : 3, MPI_INT, 0, tag, WORLD);
	for (int i = 0; !rank && i < (ranks - 1) * EACH; i++) {
		MPI_Recv(in, LONGEST, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		MPI_Get_count(&status, MPI_INT, &count);
		CHECK(status.MPI_TAG == next[status.MPI_SOURCE]++ && count == (status.MPI_TAG % 2 ? 100000 : 3));
		check_from(status.MPI_SOURCE, in, count);
	}
	free(next);
	MPI_Barrier(WORLD);
}

static void probes(void)
{
	MPI_Request sends[2];
	MPI_Message message;
	MPI_Status status;
	int count, found;
	MPI_Isend(out, 10 + rank, MPI_INT, right, 20, WORLD, &sends[0]);
	MPI_Isend(out, 200000, MPI_INT, right, 21, WORLD, &sends[1]);
	MPI_Iprobe(MPI_ANY_SOURCE, 22, WORLD, &found, &status);
	CHECK(!found);
	MPI_Mprobe(MPI_ANY_SOURCE, 21, WORLD, &message, &status);
	MPI_Get_count(&status, MPI_INT, &count);
	CHECK(status.MPI_SOURCE == left && count == 200000);
	MPI_Mrecv(in, count, MPI_INT, &message, &status);
	check_from(left, in, count);
	MPI_Probe(left, MPI_ANY_TAG, WORLD, &status);
	MPI_Get_count(&status, MPI_INT, &count);
	CHECK(status.MPI_TAG == 20 && count == 10 + left);
	MPI_Recv(in, count, MPI_INT, left, 20, WORLD, &status);
	MPI_Waitall(2, sends, (MPI_Status[2]){ 0 });
}

static void cancelled_receive(void)
{
	MPI_Request request;
	MPI_Status status;
	int cancelled;
	MPI_Irecv(in, 1, MPI_INT, left, 30, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	CHECK(cancelled);
}

static void collectives(void)
{
	enum { COUNT = 50000, SHARE = 1000 };
	MPI_Comm half;
	int sum;
	memcpy(in, out, COUNT * sizeof *in);
	MPI_Bcast(in, COUNT, MPI_INT, ranks - 1, WORLD);
	check_from(ranks - 1, in, COUNT);
	MPI_Allreduce(out, in, COUNT, MPI_INT, MPI_SUM, WORLD);
	for (int i = 0; i < COUNT; i++)
		CHECK(in[i] == pattern(ranks * (ranks - 1) / 2, ranks * i));
	MPI_Alltoall(out, SHARE, MPI_INT, in, SHARE, MPI_INT, WORLD);
	for (int i = 0; i < ranks * SHARE; i++)
		CHECK(in[i] == pattern(i / SHARE, rank * SHARE + i % SHARE));
	MPI_Allgather(out, SHARE, MPI_INT, in, SHARE, MPI_INT, WORLD);
	for (int sender = 0; sender < ranks; sender++)
		check_from(sender, in + sender * SHARE, SHARE);
	MPI_Comm_split(WORLD, rank % 2, rank, &half);
	MPI_Allreduce(&(int){ 1 }, &sum, 1, MPI_INT, MPI_SUM, half);
	CHECK(sum == (ranks + 1 - rank % 2) / 2);
	MPI_Comm_free(&half);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	fill(LONGEST);
	ring_of_every_size();
	wildcards();
	probes();
	cancelled_receive();
	collectives();
	MPI_Barrier(WORLD);
	if (!rank)
		printf("%d ranks agree\n", ranks);
	return MPI_Finalize();
}
