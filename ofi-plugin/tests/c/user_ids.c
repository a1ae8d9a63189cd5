/* FI_AV_USER_ID. */
#include "harness.h"

#define WITH_IDS ((struct options){ .caps = FI_TAGGED | FI_SOURCE | FI_AV_USER_ID })
#define ID 0xfeed0000cafe0000

/* fi_av_set_user_id, which the headers of 1.17 lack: the tenth slot of the table. */
static int set_user_id(struct fid_av *av, fi_addr_t addr, fi_addr_t id)
{
	struct later_ops {
		size_t size;
		int (*slots[10])(struct fid_av *, fi_addr_t, fi_addr_t, uint64_t);
	} *ops = (void *)av->ops;
	CHECK(ops->size >= sizeof *ops);
	return ops->slots[9](av, addr, id, 0);
}

/* Inserts `a` at `av`. `addr` gives the ID and takes the address. */
static int insert_a(struct fid_av *av, fi_addr_t *addr, uint64_t flags)
{
	struct sockaddr_storage name;
	OK(fi_getname(&a.ep->fid, &name, &(size_t){ sizeof name }));
	return fi_av_insert(av, &name, 1, addr, flags, NULL);
}

static void send_to_b(size_t len)
{
	OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	POST(fi_tsend(a.ep, "x", len, NULL, a.peer, 0, NULL));
	success(a.tx);
	while (fi_cq_read(b.rx, NULL, 0) == -FI_EAGAIN)
		progress();
}

/* What `b` reports as the source of a message from `a`, by either kind of read. */
static fi_addr_t source_of_a(void)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t polled, awaited;
	send_to_b(0);
	EQUAL(fi_cq_readfrom(b.rx, &entry, 1, &polled), 1);
	send_to_b(0);
	EQUAL(fi_cq_sreadfrom(b.rx, &entry, 1, &awaited, NULL, -1), 1);
	EQUAL(polled, awaited);
	return polled;
}

TEST(a_user_id_given_with_an_insert_is_the_source_until_the_address_is_removed)
{
	fi_addr_t addr = ID, again;
	open_side(&a, WITH_IDS);
	open_side(&b, WITH_IDS);
	CHECK(b.info->caps & b.info->domain_attr->caps & FI_AV_USER_ID);
	a.peer = introduce(b.ep, &a);
	EQUAL(source_of_a(), FI_ADDR_NOTAVAIL);
	EQUAL(insert_a(b.av, NULL, FI_AV_USER_ID), -FI_EINVAL);
	EQUAL(insert_a(b.av, &addr, FI_AV_USER_ID), 1);
	EQUAL(addr, 0);
	EQUAL(source_of_a(), ID);
	EQUAL(set_user_id(b.av, addr, 5), -FI_EINVAL);

	EQUAL(insert_a(b.av, &again, 0), 1);
	OK(fi_av_remove(b.av, &again, 1, 0));
	EQUAL(source_of_a(), ID);
	OK(fi_av_remove(b.av, &addr, 1, 0));
	EQUAL(insert_a(b.av, &addr, 0), 1);
	EQUAL(source_of_a(), addr);
}

TEST(a_user_id_is_set_later_in_a_vector_that_was_opened_for_it)
{
	fi_addr_t addr = ID;
	open_side(&a, WITH_IDS);
	open_resources(&b, WITH_IDS);
	OK(fi_close(&b.av->fid));
	OK(fi_av_open(b.domain, &(struct fi_av_attr){ .flags = FI_AV_USER_ID }, &b.av, NULL));
	b.ep = open_endpoint(&b, b.info, WITH_IDS);
	a.peer = introduce(b.ep, &a);
	EQUAL(insert_a(b.av, &addr, FI_AV_USER_ID), -FI_EINVAL);
	EQUAL(set_user_id(b.av, 0, ID), -FI_EINVAL);
	EQUAL(insert_a(b.av, &addr, 0), 1);
	EQUAL(source_of_a(), FI_ADDR_NOTAVAIL);
	OK(set_user_id(b.av, addr, ID));
	EQUAL(source_of_a(), ID);
	OK(set_user_id(b.av, addr, 5));
	EQUAL(source_of_a(), 5);
}

TEST(a_user_id_is_the_source_of_an_error_entry)
{
	/* From API 1.20 the entry ends with the source. */
	union {
		struct fi_cq_err_entry entry;
		fi_addr_t words[11];
	} error = { .words = { 0 } };
	struct options with = WITH_IDS;
	fi_addr_t addr = ID;
	with.api = fi_version();
	open_side(&a, with);
	open_side(&b, with);
	a.peer = introduce(b.ep, &a);
	EQUAL(insert_a(b.av, &addr, FI_AV_USER_ID), 1);
	send_to_b(1);
	EQUAL(fi_cq_readerr(b.rx, &error.entry, 0), 1);
	EQUAL(error.entry.err, FI_ETRUNC);
	EQUAL(error.words[10], with.api >= FI_VERSION(1, 20) ? ID : 0);
}

TEST(a_user_id_is_refused_where_a_queue_serves_two_vectors)
{
	struct fid_av *other;
	struct fid_ep *ep;
	fi_addr_t addr = ID;
	open_side(&a, WITH_IDS);
	open_side(&b, WITH_IDS);
	OK(fi_av_open(b.domain, &(struct fi_av_attr){ 0 }, &other, NULL));
	for (int ids_come_first = 0; ids_come_first < 2; ids_come_first++) {
		OK(fi_endpoint(b.domain, b.info, &ep, NULL));
		OK(fi_ep_bind(ep, &b.rx->fid, FI_RECV));
		if (ids_come_first) {
			EQUAL(insert_a(b.av, &addr, FI_AV_USER_ID), 1);
			EQUAL(fi_ep_bind(ep, &other->fid, 0), -FI_EOPNOTSUPP);
			OK(fi_ep_bind(ep, &b.av->fid, 0));
		} else {
			OK(fi_ep_bind(ep, &other->fid, 0));
			EQUAL(insert_a(b.av, &addr, FI_AV_USER_ID), -FI_EOPNOTSUPP);
		}
		OK(fi_close(&ep->fid));
		OK(fi_close(&other->fid));
		if (!ids_come_first)
			OK(fi_av_open(b.domain, &(struct fi_av_attr){ 0 }, &other, NULL));
	}
}
