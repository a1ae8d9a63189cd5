/* Counts the registrations that Soft-RoCE makes for libfabric's transfers. It needs the guest, and the harness of
 * ofi-plugin/tests/c. */
#include "harness.h"

enum { PART = 160 << 10, REGIONS = 100, ROUNDS = 4, CAPS = FI_MSG | FI_RMA };
static char near[3 * PART], far[3 * PART], spare[2][2][PART];

static struct fid_mr *open_region(struct side *side, char *start, size_t len, uint64_t access)
{
	static uint64_t key;
	struct fid_mr *mr;
	OK(fi_mr_reg(side->domain, start, len, access, 0, ++key, 0, &mr, NULL));
	return mr;
}

static void write_part(char *from, struct fid_mr *source, struct fid_mr *target)
{
	POST(fi_write(a.ep, from, PART, fi_mr_desc(source), a.peer, 0, fi_mr_key(target), NULL));
	success(a.tx);
}

/* The kernel numbers registrations in turn. A region's first use leaves one, on each side, that shows the count. */
static long registrations_so_far(char (*memory)[PART])
{
	struct fid_mr *source = open_region(&a, memory[0], PART, FI_WRITE);
	struct fid_mr *target = open_region(&b, memory[1], PART, FI_REMOTE_WRITE);
	long number, newest = -1;
	char line[256];
	write_part(memory[0], source, target);
	FILE *list = popen("rdma resource show mr", "r");
	while (fgets(line, sizeof line, list))
		if (sscanf(line, "dev %*s mrn %ld", &number) == 1 && number > newest)
			newest = number;
	CHECK(pclose(list) == 0 && newest >= 0);
	OK(fi_close(&source->fid));
	OK(fi_close(&target->fid));
	return newest;
}

TEST(transfers_within_regions_register_nothing)
{
	struct fid_mr *regions[2 * REGIONS];
	open_pair((struct options){ .caps = CAPS });
	/* The first on each side holds every buffer. The others overlap it and one another, and hold none. */
	for (int i = 0; i < REGIONS; i++) {
		size_t len = i ? PART - 1 : sizeof near;
		regions[2 * i] = open_region(&a, near + i, len, FI_SEND | FI_READ | FI_WRITE);
		regions[2 * i + 1] = open_region(&b, far + i, len, FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE);
	}
	void *ours = fi_mr_desc(regions[0]), *theirs = fi_mr_desc(regions[1]);
	write_part(near, regions[0], regions[1]);
	long before = registrations_so_far(spare[0]);
	for (int round = 1; round <= ROUNDS; round++) {
		char *out = near + REGIONS + round, *back = near + 2 * PART;
		memset(out, round, PART);
		write_part(out, regions[0], regions[1]);
		POST(fi_read(a.ep, back, PART, ours, a.peer, 0, fi_mr_key(regions[1]), NULL));
		success(a.tx);
		POST(fi_recv(b.ep, far + PART, PART, theirs, FI_ADDR_UNSPEC, NULL));
		POST(fi_send(a.ep, back, PART, ours, a.peer, NULL));
		success(b.rx);
		success(a.tx);
		CHECK(!memcmp(far + PART, out, PART));
	}
	long count = registrations_so_far(spare[1]) - before - 2;
	printf("%ld registrations for %d transfers\n", count, 3 * ROUNDS);
	EQUAL(count, 0);
	for (int i = 0; i < 2 * REGIONS; i++)
		OK(fi_close(&regions[i]->fid));
}
