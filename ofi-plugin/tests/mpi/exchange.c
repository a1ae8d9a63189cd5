/* Ranks pass checked messages, long and short, round a ring until the file that the argument names exists. */
#include "check.h"
#include <unistd.h>

enum { WORDS = 1 << 18 };
static unsigned out[WORDS], in[WORDS];

static unsigned word(unsigned sender, unsigned round, unsigned index)
{
	return (index + round * 40503u) * 2654435761u + sender;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	CHECK(argc == 2);
	int to = (rank + 1) % ranks, from = (rank + ranks - 1) % ranks, is_over = 0;
	double longest = 0;
	for (unsigned round = 0; !is_over; round++) {
		int count = round % 2 ? 2 : WORDS;
		double start = MPI_Wtime();
		for (int index = 0; index < count; index++)
			out[index] = word(rank, round, index);
		MPI_Sendrecv(out, count, MPI_UNSIGNED, to, 0, in, WORDS, MPI_UNSIGNED, from, 0, WORLD, MPI_STATUS_IGNORE);
		for (int index = 0; index < count; index++)
			CHECK(in[index] == word(from, round, index));
		is_over = !access(argv[1], F_OK);
		MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_LOR, WORLD);
		if (MPI_Wtime() - start > longest)
			longest = MPI_Wtime() - start;
	}
	if (rank == 0)
		printf("%d ranks agree; the longest round took %.2f s\n", ranks, longest);
	return MPI_Finalize();
}
