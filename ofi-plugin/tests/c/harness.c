#include "harness.h"
#include <sched.h>
#include <sys/wait.h>
#include <time.h>

enum { MOST_TESTS = 256, TIME_LIMIT = 60 };

static struct { const char *name; void (*run)(void); } tests[MOST_TESTS];
static int test_count;
struct side a, b;

void enlist(const char *name, void (*test)(void))
{
	CHECK(test_count < MOST_TESTS);
	tests[test_count].name = name;
	tests[test_count++].run = test;
}

void expect_equal(long long actual, long long expected, const char *what, const char *file, int line)
{
	if (actual == expected)
		return;
	fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, actual, expected);
	_exit(1);
}

double seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

const char *provider_name(void)
{
	return getenv("FI_RINGFAB_ALIAS") ? "tcp" : "ringfab";
}

struct fi_info *hints_for(struct options with)
{
	struct fi_info *hints = fi_allocinfo();
	hints->ep_attr->type = with.type ? with.type : FI_EP_RDM;
	hints->caps = with.caps ? with.caps : with.type == FI_EP_DGRAM ? FI_MSG : FI_MSG | FI_TAGGED;
	hints->domain_attr->threading = with.threading;
	hints->domain_attr->data_progress = with.progress;
	hints->domain_attr->mr_mode = with.mr_mode;
	if (with.auth_key) {
		hints->domain_attr->auth_key = (uint8_t *)strdup(with.auth_key);
		hints->domain_attr->auth_key_size = strlen(with.auth_key);
	}
	return hints;
}

void open_resources(struct side *side, struct options with)
{
	struct fi_info *hints = hints_for(with);
	hints->fabric_attr->prov_name = strdup(provider_name());
	OK(fi_getinfo(with.api ? with.api : API, with.node ? with.node : "127.0.0.1", with.service, FI_SOURCE,
		      hints, &side->info));
	fi_freeinfo(hints);
	OK(strcmp(side->info->fabric_attr->prov_name, provider_name()));
	OK(strcmp(side->info->fabric_attr->name, "ringfab"));
	OK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
	if (with.wait == FI_WAIT_SET)
		OK(fi_wait_open(side->fabric, &(struct fi_wait_attr){ .wait_obj = FI_WAIT_FD }, &side->wait_set));
	OK(fi_eq_open(side->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD, .flags = FI_WRITE }, &side->eq, &side->eq));
	OK(fi_domain(side->fabric, side->info, &side->domain, NULL));
	OK(fi_av_open(side->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE, .rx_ctx_bits = 2 }, &side->av, NULL));
	struct fi_cq_attr cq = { .format = with.format ? with.format : FI_CQ_FORMAT_TAGGED, .size = with.cq_size,
				 .wait_obj = with.wait, .wait_set = side->wait_set };
	OK(fi_cq_open(side->domain, &cq, &side->tx, &side->tx));
	OK(fi_cq_open(side->domain, &cq, &side->rx, &side->rx));
	struct fi_cntr_attr counter = { .wait_obj = with.wait, .wait_set = side->wait_set };
	OK(fi_cntr_open(side->domain, &counter, &side->counter, &side->counter));
}

struct fid_ep *open_endpoint(struct side *side, struct fi_info *info, struct options with)
{
	struct fid_ep *ep;
	OK(fi_endpoint(side->domain, info, &ep, NULL));
	OK(fi_ep_bind(ep, with.type == FI_EP_MSG ? &side->eq->fid : &side->av->fid, 0));
	OK(fi_ep_bind(ep, &side->tx->fid, FI_TRANSMIT | with.cq_bind));
	OK(fi_ep_bind(ep, &side->rx->fid, FI_RECV | with.cq_bind));
	if (with.counted)
		OK(fi_ep_bind(ep, &side->counter->fid, with.counted));
	OK(fi_enable(ep));
	return ep;
}

fi_addr_t introduce(struct fid_ep *ep, struct side *to)
{
	struct sockaddr_storage name;
	size_t len = sizeof name;
	fi_addr_t addr;
	OK(fi_getname(&ep->fid, &name, &len));
	EQUAL(fi_av_insert(to->av, &name, 1, &addr, 0, NULL), 1);
	return addr;
}

void open_side(struct side *side, struct options with)
{
	open_resources(side, with);
	side->ep = open_endpoint(side, side->info, with);
}

void open_pair(struct options with)
{
	open_side(&a, with);
	open_side(&b, with);
	a.peer = introduce(b.ep, &a);
	b.peer = introduce(a.ep, &b);
}

void warm_up(void)
{
	OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	POST(fi_tsend(a.ep, NULL, 0, NULL, a.peer, 0, NULL));
	success(a.tx);
	success(b.rx);
}

void close_side(struct side *side)
{
	struct fid *in_order[] = { (fid_t)side->ep, (fid_t)side->counter, (fid_t)side->tx, (fid_t)side->rx,
				   (fid_t)side->av, (fid_t)side->domain, (fid_t)side->eq, (fid_t)side->wait_set,
				   (fid_t)side->fabric };
	for (size_t i = 0; i < sizeof in_order / sizeof *in_order; i++)
		if (in_order[i])
			OK(fi_close(in_order[i]));
	fi_freeinfo(side->info);
	*side = (struct side){ 0 };
}

void progress(void)
{
	if (a.tx)
		fi_cq_read(a.tx, NULL, 0);
	if (b.tx)
		fi_cq_read(b.tx, NULL, 0);
	sched_yield();
}

struct fi_cq_tagged_entry success(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count;
	while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		progress();
	if (count == -FI_EAVAIL)
		EQUAL(failure(cq).err, 0);
	EQUAL(count, 1);
	return entry;
}

struct fi_cq_err_entry failure(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;
	struct fi_cq_err_entry error = { 0 };
	ssize_t count;
	while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		progress();
	EQUAL(count, -FI_EAVAIL);
	EQUAL(fi_cq_readerr(cq, &error, 0), 1);
	return error;
}

int outcome(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count;
	while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		progress();
	return count == 1 ? 0 : failure(cq).err;
}

void stays_empty(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;
	for (int round = 0; round < 20; round++) {
		progress();
		usleep(500);
		EQUAL(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
	}
}

void reaches(struct fid_cntr *counter, uint64_t value)
{
	while (fi_cntr_read(counter) < value)
		progress();
	EQUAL(fi_cntr_read(counter), value);
}

struct fid_cntr *open_counter(struct side *side, enum fi_wait_obj wait)
{
	struct fid_cntr *counter;
	OK(fi_cntr_open(side->domain, &(struct fi_cntr_attr){ .wait_obj = wait }, &counter, NULL));
	return counter;
}

static void *send_after_a_pause(void *count)
{
	struct fi_cq_tagged_entry entry;
	usleep(100000);
	for (long i = 0; i < (long)count; i++) {
		OK(fi_tsend(a.ep, "wake up", 8, NULL, a.peer, 0, NULL));
		while (fi_cq_read(a.tx, &entry, 1) != 1)
			sched_yield();
	}
	return NULL;
}

pthread_t send_later(long count)
{
	pthread_t thread;
	OK(pthread_create(&thread, NULL, send_after_a_pause, (void *)count));
	return thread;
}

/* Runs the tests whose names contain the argument, or all. */
int main(int argc, char **argv)
{
	int passed = 0, failed = 0;
	/* Loading the providers takes longer than most tests, so the children inherit them. */
	if (!getenv("SPAWNED_PROVIDER_PATH")) {
		struct fi_info *all;
		OK(fi_getinfo(API, NULL, NULL, 0, NULL, &all));
		fi_freeinfo(all);
	}
	for (int i = 0; i < test_count; i++) {
		if (argc > 1 && !strstr(tests[i].name, argv[1]))
			continue;
		int status;
		if (!fork()) {
			alarm(getenv("TIME_LIMIT") ? atoi(getenv("TIME_LIMIT")) : TIME_LIMIT);
			tests[i].run();
			close_side(&a);
			close_side(&b);
			exit(0);
		}
		wait(&status);
		if (status)
			fprintf(stderr, "FAILED: %s%s\n", tests[i].name, WIFSIGNALED(status) ? " (hung or crashed)" : "");
		*(status ? &failed : &passed) += 1;
	}
	printf("%d passed, %d failed\n", passed, failed);
	return failed || !passed;
}
