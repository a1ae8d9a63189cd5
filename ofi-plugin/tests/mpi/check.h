/* What the MPI programs share. */
#pragma once
#include <mpi.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition)                                                                           \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #condition);     \
			MPI_Abort(WORLD, 1);                                                       \
		}                                                                                  \
	} while (0)

static int rank, ranks;
