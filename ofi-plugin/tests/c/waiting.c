/* Poll sets, wait sets, fds in the caller's epoll, and blocking calls. */
#include "harness.h"
#include <dirent.h>
#include <sched.h>
#include <sys/epoll.h>

static char buffer[8];

static void post_receives(int count)
{
	while (count--)
		OK(fi_trecv(b.ep, buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
}

static int watch(struct fid *object)
{
	int fd, epoll = epoll_create1(0);
	enum fi_wait_obj kind;
	OK(fi_control(object, FI_GETWAITOBJ, &kind));
	EQUAL(kind, FI_WAIT_FD);
	OK(fi_control(object, FI_GETWAIT, &fd));
	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }));
	return epoll;
}

static bool fires(int epoll, int milliseconds)
{
	return epoll_wait(epoll, &(struct epoll_event){ 0 }, 1, milliseconds) == 1;
}

/* The fd may fire for the transport's own affairs, but soon stays quiet. */
static void settles(int epoll, struct fid *object)
{
	for (int wakes = 0; fi_trywait(b.fabric, &object, 1) || fires(epoll, 100); wakes++)
		CHECK(wakes < 10);
}

TEST(a_poll_set_names_the_queue_that_has_entries_until_it_is_empty)
{
	struct fid_poll *set;
	void *ready[4];
	open_pair((struct options){ 0 });
	OK(fi_poll_open(b.domain, &(struct fi_poll_attr){ 0 }, &set));
	OK(fi_poll_add(set, &b.tx->fid, 0));
	OK(fi_poll_add(set, &b.rx->fid, 0));
	EQUAL(fi_poll(set, ready, 4), 0);
	post_receives(1);
	pthread_t sender = send_later(1);
	while (!fi_poll(set, ready, 4))
		sched_yield();
	pthread_join(sender, NULL);
	EQUAL(fi_poll(set, ready, 4), 1);
	CHECK(ready[0] == &b.rx);
	success(b.rx);
	EQUAL(fi_poll(set, ready, 4), 0);
	OK(fi_poll_del(set, &b.tx->fid, 0));
	OK(fi_poll_del(set, &b.rx->fid, 0));
	EQUAL(fi_poll_del(set, &b.rx->fid, 0), -FI_EINVAL);
	OK(fi_close(&set->fid));
}

TEST(a_poll_set_names_each_changed_counter_once)
{
	enum { MEMBERS = 1000 };
	static struct fid_cntr *counters[MEMBERS];
	struct fid_poll *set;
	void *ready[4];
	open_resources(&b, (struct options){ 0 });
	OK(fi_poll_open(b.domain, &(struct fi_poll_attr){ 0 }, &set));
	for (int i = 0; i < MEMBERS; i++) {
		OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){ 0 }, &counters[i], &counters[i]));
		OK(fi_poll_add(set, &counters[i]->fid, 0));
	}
	for (int i = 0; i < MEMBERS; i += 7) {
		OK(i % 2 ? fi_cntr_add(counters[i], 1) : fi_cntr_adderr(counters[i], 1));
		EQUAL(fi_poll(set, ready, 4), 1);
		CHECK(ready[0] == &counters[i]);
	}
	EQUAL(fi_poll(set, ready, 4), 0);
	OK(fi_close(&set->fid));
	for (int i = 0; i < MEMBERS; i++)
		OK(fi_close(&counters[i]->fid));
}

TEST(a_wait_set_sleeps_until_a_member_has_work)
{
	struct fi_cq_tagged_entry entry;
	open_pair((struct options){ .wait = FI_WAIT_SET });
	EQUAL(fi_wait(b.wait_set, 50), -FI_ETIMEDOUT);
	post_receives(1);
	pthread_t sender = send_later(1);
	OK(fi_wait(b.wait_set, -1));
	EQUAL(fi_cq_read(b.rx, &entry, 1), 1);
	pthread_join(sender, NULL);
	EQUAL(fi_wait(b.wait_set, 50), -FI_ETIMEDOUT);
	EQUAL(fi_close(&b.wait_set->fid), -FI_EBUSY);
}

/* Sleeps on `object` alone until a new peer has connected and its messages have been read. */
static void receive_through_epoll(struct fid *object)
{
	struct fi_cq_tagged_entry entry;
	int epoll = watch(object);
	post_receives(3);
	settles(epoll, object);
	pthread_t sender = send_later(3);
	for (int received = 0; received < 3;) {
		if (!fi_trywait(b.fabric, &object, 1))
			CHECK(fires(epoll, -1));
		received += fi_cq_read(b.rx, &entry, 1) == 1;
	}
	pthread_join(sender, NULL);
	settles(epoll, object);
	close_side(&a);
	settles(epoll, object);
}

TEST(a_queue_fd_fires_for_work_and_is_otherwise_quiet)
{
	open_pair((struct options){ .wait = FI_WAIT_FD, .threading = FI_THREAD_DOMAIN });
	receive_through_epoll(&b.rx->fid);
}

TEST(a_wait_set_fd_fires_for_work_and_is_otherwise_quiet)
{
	open_pair((struct options){ .wait = FI_WAIT_SET });
	receive_through_epoll(&b.wait_set->fid);
}

TEST(a_counter_fd_fires_when_the_counter_moves)
{
	open_pair((struct options){ .wait = FI_WAIT_FD });
	struct fid *counter = &b.counter->fid;
	int epoll = watch(counter);
	settles(epoll, counter);
	OK(fi_cntr_add(b.counter, 1));
	CHECK(fires(epoll, 0));
	EQUAL(fi_cntr_read(b.counter), 1);
	settles(epoll, counter);
}

static void *receive_and_read_the_counter(void *unused)
{
	post_receives(1);
	POST(fi_tinject(a.ep, "", 1, a.peer, 0));
	reaches(b.counter, 1);
	return unused;
}

TEST(a_counter_fd_tells_of_a_change_that_only_another_thread_has_read)
{
	pthread_t other;
	open_pair((struct options){ .wait = FI_WAIT_FD, .threading = FI_THREAD_SAFE, .counted = FI_RECV });
	struct fid *counter = &b.counter->fid;
	int epoll = watch(counter);
	EQUAL(fi_cntr_read(b.counter), 0);
	OK(pthread_create(&other, NULL, receive_and_read_the_counter, NULL));
	pthread_join(other, NULL);
	CHECK(fi_trywait(b.fabric, &counter, 1) == -FI_EAGAIN || fires(epoll, 0));
	EQUAL(fi_cntr_read(b.counter), 1);
	settles(epoll, counter);
}

static int open_descriptors(void)
{
	int count = 0;
	DIR *folder = opendir("/proc/self/fd");
	CHECK(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void try_wait_and_close(struct fid *object)
{
	close(watch(object));
	int status = fi_trywait(b.fabric, &object, 1);
	CHECK(!status || status == -FI_EAGAIN);
	OK(fi_close(object));
}

TEST(closing_a_queue_or_a_counter_after_trywait_leaves_no_descriptor)
{
	struct fid_cq *cq;
	int after_the_first = 0;
	open_side(&b, (struct options){ 0 });
	for (int round = 0; round < 200; round++) {
		OK(fi_cq_open(b.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &cq, NULL));
		try_wait_and_close(&cq->fid);
		try_wait_and_close(&open_counter(&b, FI_WAIT_FD)->fid);
		if (!round)
			after_the_first = open_descriptors();
	}
	EQUAL(open_descriptors(), after_the_first);
}

TEST(an_event_queue_fd_fires_straight_after_a_write)
{
	struct fi_eq_entry written = { .data = 5 }, read;
	uint32_t event;
	open_resources(&b, (struct options){ 0 });
	struct fid *eq = &b.eq->fid;
	int epoll = watch(eq);
	settles(epoll, eq);
	EQUAL(fi_eq_write(b.eq, FI_NOTIFY, &written, sizeof written, 0), sizeof written);
	CHECK(fires(epoll, 0));
	EQUAL(fi_trywait(b.fabric, &eq, 1), -FI_EAGAIN);
	EQUAL(fi_eq_sread(b.eq, &event, &read, sizeof read, -1, FI_PEEK), sizeof read);
	EQUAL(fi_eq_read(b.eq, &event, &read, sizeof read, 0), sizeof read);
	CHECK(event == FI_NOTIFY && read.data == 5);
	EQUAL(fi_eq_sread(b.eq, &event, &read, sizeof read, 20, 0), -FI_EAGAIN);
}

TEST(a_blocking_read_sleeps_without_using_the_processor)
{
	struct fi_cq_tagged_entry entry;
	open_pair((struct options){ .wait = FI_WAIT_UNSPEC });
	warm_up();
	double started = seconds();
	clock_t used = clock();
	EQUAL(fi_cq_sread(b.rx, &entry, 1, NULL, 300), -FI_EAGAIN);
	CHECK(seconds() - started >= 0.3 && clock() - used < CLOCKS_PER_SEC / 10);
	post_receives(1);
	pthread_t sender = send_later(1);
	EQUAL(fi_cq_sread(b.rx, &entry, 1, NULL, -1), 1);
	pthread_join(sender, NULL);
}

TEST(a_threshold_read_waits_for_enough_entries_or_its_time_out)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC,
				   .wait_cond = FI_CQ_COND_THRESHOLD };
	struct fi_cq_tagged_entry entries[8];
	open_pair((struct options){ 0 });
	OK(fi_close(&b.ep->fid) | fi_close(&b.rx->fid));
	OK(fi_cq_open(b.domain, &attr, &b.rx, NULL));
	b.ep = open_endpoint(&b, b.info, (struct options){ 0 });
	a.peer = introduce(b.ep, &a);
	post_receives(4);
	pthread_t sender = send_later(3);
	EQUAL(fi_cq_sread(b.rx, entries, 8, (void *)3, -1), 3);
	pthread_join(sender, NULL);
	POST(fi_tinject(a.ep, "", 1, a.peer, 0));
	EQUAL(fi_cq_sread(b.rx, entries, 8, (void *)3, 200), 1);
}

static void *signal_later(void *cq)
{
	usleep(100000);
	OK(fi_cq_signal(cq));
	return NULL;
}

TEST(a_signal_releases_one_blocking_read_even_if_it_came_first)
{
	struct fi_cq_tagged_entry entry;
	pthread_t thread;
	open_pair((struct options){ .wait = FI_WAIT_UNSPEC });
	OK(fi_cq_signal(b.rx));
	EQUAL(fi_cq_sread(b.rx, &entry, 1, NULL, -1), -FI_EAGAIN);
	double started = seconds();
	OK(pthread_create(&thread, NULL, signal_later, b.rx));
	EQUAL(fi_cq_sread(b.rx, &entry, 1, NULL, -1), -FI_EAGAIN);
	CHECK(seconds() - started >= 0.1);
	pthread_join(thread, NULL);
}

TEST(a_counter_wait_lets_a_new_peer_in)
{
	open_pair((struct options){ .wait = FI_WAIT_UNSPEC, .counted = FI_RECV });
	post_receives(5);
	EQUAL(fi_cntr_wait(b.counter, 1, 30), -FI_ETIMEDOUT);
	pthread_t sender = send_later(5);
	OK(fi_cntr_wait(b.counter, 5, -1));
	pthread_join(sender, NULL);
	CHECK(fi_cntr_read(b.counter) == 5 && fi_cntr_readerr(b.counter) == 0);
}

static void *wait_for(void *threshold)
{
	return (void *)(long)fi_cntr_wait(b.counter, (long)threshold, -1);
}

TEST(waiters_leave_at_their_own_thresholds_and_an_error_releases_the_rest)
{
	pthread_t waiters[8];
	void *result;
	open_resources(&b, (struct options){ .wait = FI_WAIT_UNSPEC });
	for (long i = 0; i < 8; i++)
		OK(pthread_create(&waiters[i], NULL, wait_for, (void *)(i + 1)));
	for (int i = 0; i < 6; i++) {
		OK(fi_cntr_add(b.counter, 1));
		pthread_join(waiters[i], &result);
		OK(result);
	}
	for (int i = 6; i < 8; i++) {
		/* Only an error that comes after the wait began ends it. */
		while (pthread_tryjoin_np(waiters[i], &result)) {
			OK(fi_cntr_adderr(b.counter, 1));
			usleep(1000);
		}
		EQUAL(result, -FI_EAVAIL);
	}
}

TEST(automatic_progress_needs_no_calls)
{
	open_pair((struct options){ .progress = FI_PROGRESS_AUTO, .threading = FI_THREAD_DOMAIN });
	post_receives(1);
	POST(fi_tinject(a.ep, "arrived", 8, a.peer, 0));
	while (!__atomic_load_n(&buffer[0], __ATOMIC_ACQUIRE))
		usleep(1000);
	EQUAL(success(b.rx).len, 8);
}

enum { THREADS = 4, EACH = 2000 };

static void *exchange(void *number)
{
	struct fi_cq_tagged_entry entry;
	static long values[THREADS][EACH];
	long *mine = values[(long)number];
	for (long i = 0; i < EACH; i++) {
		POST(fi_trecv(b.ep, &mine[i], sizeof i, NULL, FI_ADDR_UNSPEC, (long)number, 0, (void *)i));
		POST(fi_tinject(a.ep, &i, sizeof i, a.peer, (long)number));
		entry = success(b.rx);
		EQUAL(values[entry.tag][(long)entry.op_context], entry.op_context);
	}
	return NULL;
}

TEST(threads_share_a_thread_safe_endpoint)
{
	pthread_t threads[THREADS];
	open_pair((struct options){ .threading = FI_THREAD_SAFE, .counted = FI_RECV });
	for (long i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, exchange, (void *)i));
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	reaches(b.counter, THREADS * EACH);
}
