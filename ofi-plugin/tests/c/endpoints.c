/* Connections, shared and scalable contexts, and misuse. */
#include "harness.h"
#include <rdma/fi_collective.h>

static const struct options connected = { .type = FI_EP_MSG };
static union { struct fi_eq_cm_entry entry; char bytes[512]; } got;
static char buffer[16];

/* Reads the next event into `got`, and returns the length of its data, or the error. */
static ssize_t next_event(struct side *side, uint32_t expected)
{
	uint32_t event;
	ssize_t len;
	while ((len = fi_eq_read(side->eq, &event, &got, sizeof got, 0)) == -FI_EAGAIN)
		progress();
	if (len < 0)
		return len;
	EQUAL(event, expected);
	return len - sizeof got.entry;
}

/* `b` listens and `a` connects; the request is left in `got`. */
static struct fid_pep *request_connection(void)
{
	struct sockaddr_in name;
	size_t len = sizeof name;
	struct fid_pep *pep;
	open_resources(&a, connected);
	open_resources(&b, connected);
	OK(fi_passive_ep(b.fabric, b.info, &pep, NULL));
	EQUAL(fi_listen(pep), -FI_ENOEQ);
	OK(fi_pep_bind(pep, &b.eq->fid, 0));
	OK(fi_listen(pep));
	OK(fi_getname(&pep->fid, &name, &len));
	a.ep = open_endpoint(&a, a.info, connected);
	OK(fi_connect(a.ep, &name, "may I?", 7));
	EQUAL(next_event(&b, FI_CONNREQ), 7);
	CHECK(got.entry.fid == &pep->fid && !strcmp((char *)got.entry.data, "may I?"));
	return pep;
}

TEST(a_connection_is_accepted_used_and_shut_down)
{
	struct sockaddr_in peer, listener;
	size_t len = sizeof peer;
	struct fid_pep *pep = request_connection();
	b.ep = open_endpoint(&b, got.entry.info, connected);
	fi_freeinfo(got.entry.info);
	OK(fi_recv(b.ep, buffer, sizeof buffer, NULL, 0, NULL));
	OK(fi_accept(b.ep, "yes", 4));
	EQUAL(next_event(&b, FI_CONNECTED), 0);
	EQUAL(next_event(&a, FI_CONNECTED), 4);
	CHECK(got.entry.fid == &a.ep->fid && !strcmp((char *)got.entry.data, "yes"));
	OK(fi_getpeer(a.ep, &peer, &len));
	OK(fi_getname(&pep->fid, &listener, &len));
	OK(memcmp(&peer, &listener, len));
	OK(fi_close(&pep->fid));
	POST(fi_send(a.ep, "hello", 6, NULL, 12345, NULL));
	EQUAL(success(b.rx).len, 6);
	OK(fi_shutdown(a.ep, 0));
	EQUAL(next_event(&a, FI_SHUTDOWN), 0);
	EQUAL(next_event(&b, FI_SHUTDOWN), 0);
	CHECK(got.entry.fid == &b.ep->fid);
}

TEST(a_rejection_carries_its_reason)
{
	struct fi_eq_err_entry error = { 0 };
	struct fid_pep *pep = request_connection();
	OK(fi_reject(pep, got.entry.info->handle, "no", 3));
	fi_freeinfo(got.entry.info);
	EQUAL(next_event(&a, 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(a.eq, &error, 0), sizeof error);
	CHECK(error.fid == &a.ep->fid && error.err == FI_ECONNREFUSED && error.err_data_size == 3);
	OK(strcmp(error.err_data, "no"));
	OK(fi_close(&pep->fid));
}

static void is_refused(size_t data_len)
{
	struct fi_eq_err_entry error = { 0 };
	EQUAL(next_event(&a, 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(a.eq, &error, 0), sizeof error);
	EQUAL(error.err, FI_ECONNREFUSED);
	EQUAL(error.err_data_size, data_len);
}

TEST(the_info_of_a_request_opens_a_fabric)
{
	struct fid_fabric *fabric;
	struct fid_pep *pep = request_connection();
	struct fi_fabric_attr *attr = got.entry.info->fabric_attr;
	OK(strcmp(attr->prov_name, b.info->fabric_attr->prov_name));
	EQUAL(attr->prov_version, b.info->fabric_attr->prov_version);
	EQUAL(attr->api_version, API);
	OK(fi_fabric(attr, &fabric, NULL));
	fi_freeinfo(got.entry.info);
	OK(fi_close(&fabric->fid) | fi_close(&pep->fid));
}

TEST(closing_the_endpoint_of_a_request_rejects_it)
{
	struct fid_pep *pep = request_connection();
	struct fi_info *info = got.entry.info;
	OK(fi_close(&open_endpoint(&b, info, connected)->fid));
	is_refused(0);
	/* The handle is still good. */
	OK(fi_reject(pep, info->handle, NULL, 0));
	fi_freeinfo(info);
	OK(fi_close(&pep->fid));
}

TEST(a_request_that_has_an_endpoint_can_be_rejected)
{
	struct fid_pep *pep = request_connection();
	b.ep = open_endpoint(&b, got.entry.info, connected);
	OK(fi_reject(pep, got.entry.info->handle, "no", 3));
	fi_freeinfo(got.entry.info);
	is_refused(3);
	CHECK(fi_accept(b.ep, NULL, 0) < 0);
	OK(fi_close(&pep->fid));
}

TEST(a_request_that_has_an_endpoint_outlives_its_listener)
{
	struct fid_pep *pep = request_connection();
	OK(fi_endpoint(b.domain, got.entry.info, &b.ep, NULL));
	fi_freeinfo(got.entry.info);
	OK(fi_close(&pep->fid));
	stays_empty(a.tx);
	OK(fi_ep_bind(b.ep, &b.eq->fid, 0) | fi_ep_bind(b.ep, &b.rx->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_accept(b.ep, NULL, 0));
	EQUAL(next_event(&b, FI_CONNECTED), 0);
	EQUAL(next_event(&a, FI_CONNECTED), 0);
	warm_up();
}

TEST(a_request_is_rejected_by_an_endpoint_that_closes_after_the_listener)
{
	struct fid_ep *ep;
	struct fid_pep *pep = request_connection();
	OK(fi_endpoint(b.domain, got.entry.info, &ep, NULL));
	fi_freeinfo(got.entry.info);
	OK(fi_close(&pep->fid));
	OK(fi_close(&ep->fid));
	is_refused(0);
}

TEST(a_request_with_no_endpoint_is_refused_when_its_listener_closes)
{
	struct fid_pep *pep = request_connection();
	struct fi_info *info = got.entry.info;
	OK(fi_close(&pep->fid));
	is_refused(0);
	b.ep = open_endpoint(&b, info, connected);
	fi_freeinfo(info);
	CHECK(fi_accept(b.ep, NULL, 0) < 0);
}

TEST(the_events_of_a_closed_endpoint_are_dropped)
{
	uint32_t event;
	struct fid_pep *pep = request_connection();
	OK(fi_reject(pep, got.entry.info->handle, NULL, 0));
	fi_freeinfo(got.entry.info);
	EQUAL(next_event(&a, 0), -FI_EAVAIL);
	OK(fi_close(&a.ep->fid));
	a.ep = NULL;
	EQUAL(fi_eq_read(a.eq, &event, &got, sizeof got, 0), -FI_EAGAIN);
	OK(fi_close(&pep->fid));
}

TEST(endpoints_draw_on_a_shared_receive_context)
{
	struct fid_ep *shared, *eps[2];
	struct fid_stx *transmit;
	open_pair((struct options){ 0 });
	b.info->ep_attr->tx_ctx_cnt = b.info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	OK(fi_srx_context(b.domain, b.info->rx_attr, &shared, NULL));
	OK(fi_stx_context(b.domain, b.info->tx_attr, &transmit, NULL));
	for (int i = 0; i < 2; i++) {
		OK(fi_endpoint(b.domain, b.info, &eps[i], NULL));
		OK(fi_ep_bind(eps[i], &b.av->fid, 0));
		OK(fi_ep_bind(eps[i], &b.rx->fid, FI_TRANSMIT | FI_RECV));
		OK(fi_ep_bind(eps[i], &shared->fid, 0));
		OK(fi_ep_bind(eps[i], &transmit->fid, 0));
		OK(fi_enable(eps[i]));
		OK(fi_recv(shared, buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, &eps[i]));
	}
	for (int i = 0; i < 2; i++) {
		POST(fi_inject(a.ep, "x", 1, introduce(eps[1 - i], &a)));
		CHECK(success(b.rx).op_context == &eps[i]);
	}
	EQUAL(fi_close(&shared->fid), -FI_EBUSY);
	EQUAL(fi_close(&transmit->fid), -FI_EBUSY);
	OK(fi_close(&eps[0]->fid) | fi_close(&eps[1]->fid));
	OK(fi_close(&shared->fid) | fi_close(&transmit->fid));
}

TEST(a_scalable_endpoint_receives_on_the_context_named)
{
	struct fid_ep *scalable, *receiving[2], *sending;
	open_pair((struct options){ .caps = FI_MSG | FI_NAMED_RX_CTX });
	struct fid_cq *queues[] = { b.tx, b.rx };
	b.info->ep_attr->tx_ctx_cnt = b.info->ep_attr->rx_ctx_cnt = 2;
	OK(fi_scalable_ep(b.domain, b.info, &scalable, NULL));
	OK(fi_scalable_ep_bind(scalable, &b.av->fid, 0));
	EQUAL(fi_rx_context(scalable, 2, NULL, &sending, NULL), -FI_EINVAL);
	OK(fi_tx_context(scalable, 1, NULL, &sending, NULL));
	OK(fi_ep_bind(sending, &b.tx->fid, FI_TRANSMIT));
	OK(fi_enable(sending));
	for (int i = 0; i < 2; i++) {
		OK(fi_rx_context(scalable, i, NULL, &receiving[i], NULL));
		OK(fi_ep_bind(receiving[i], &queues[i]->fid, FI_RECV));
		OK(fi_enable(receiving[i]));
		OK(fi_recv(receiving[i], buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, NULL));
	}
	OK(fi_enable(scalable));
	fi_addr_t whole = introduce(scalable, &a);
	for (int i = 1; i >= 0; i--) {
		POST(fi_inject(a.ep, "xy", 1 + i, fi_rx_addr(whole, i, 2)));
		EQUAL(success(queues[i]).len, 1 + i);
	}
	OK(fi_recv(a.ep, buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_send(sending, "xyz", 3, NULL, b.peer, &sending));
	EQUAL(success(a.rx).len, 3);
	CHECK(success(b.tx).op_context == &sending);
	EQUAL(fi_close(&scalable->fid), -FI_EBUSY);

	/* A context that is closed gives its buffers back, with no entry. */
	OK(fi_recv(receiving[1], buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_close(&receiving[1]->fid));
	POST(fi_inject(a.ep, "stray", 6, fi_rx_addr(whole, 1, 2)));
	stays_empty(b.rx);
	OK(strcmp(buffer, "xyz"));
	OK(fi_close(&sending->fid) | fi_close(&receiving[0]->fid));
	OK(fi_close(&scalable->fid));
}

TEST(what_is_in_use_cannot_be_closed)
{
	open_pair((struct options){ .counted = FI_SEND });
	struct fid *used[] = { &a.tx->fid, &a.counter->fid, &a.av->fid, &a.domain->fid, &a.fabric->fid };
	for (int i = 0; i < 5; i++)
		EQUAL(fi_close(used[i]), -FI_EBUSY);
	warm_up();
}

TEST(misuse_gets_an_error_and_breaks_nothing)
{
	struct iovec many[64] = { 0 };
	struct fid_cq *cq;
	struct fid_ep *ep;
	size_t len = 2;
	open_pair((struct options){ 0 });
	EQUAL(fi_barrier(a.ep, 0, NULL), -FI_ENOSYS);
	EQUAL(fi_control(&a.ep->fid, 9999, NULL), -FI_ENOSYS);
	EQUAL(fi_cq_open(a.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_MUTEX_COND }, &cq, NULL), -FI_ENOSYS);
	EQUAL(fi_cq_open(a.domain, &(struct fi_cq_attr){ .format = 99 }, &cq, NULL), -FI_EINVAL);
	EQUAL(fi_cq_open(a.domain, &(struct fi_cq_attr){ .size = SIZE_MAX }, &cq, NULL), -FI_EINVAL);
	EQUAL(fi_cq_open(a.domain, NULL, &cq, NULL), -FI_EINVAL);
	EQUAL(fi_cq_read(a.tx, NULL, 1), -FI_EINVAL);
	EQUAL(fi_tsend(a.ep, "", 1, NULL, 4711, 0, NULL), -FI_EINVAL);
	EQUAL(fi_tsend(a.ep, NULL, 1, NULL, a.peer, 0, NULL), -FI_EINVAL);
	EQUAL(fi_tsendv(a.ep, many, NULL, 64, a.peer, 0, NULL), -FI_EINVAL);
	EQUAL(fi_tsendmsg(a.ep, NULL, 0), -FI_EINVAL);
	EQUAL(fi_tinject(a.ep, many, a.info->tx_attr->inject_size + 1, a.peer, 0), -FI_EMSGSIZE);
	EQUAL(fi_getname(&a.ep->fid, buffer, &len), -FI_ETOOSMALL);
	EQUAL(len, sizeof(struct sockaddr_in));
	EQUAL(fi_ep_bind(a.ep, &a.rx->fid, FI_RECV), -FI_EOPBADSTATE);
	OK(fi_endpoint(a.domain, a.info, &ep, NULL));
	EQUAL(fi_ep_bind(ep, &b.tx->fid, FI_TRANSMIT), -FI_EINVAL);
	EQUAL(fi_tsend(ep, "", 1, NULL, a.peer, 0, NULL), -FI_EOPBADSTATE);
	EQUAL(fi_enable(ep), -FI_ENOCQ);
	OK(fi_ep_bind(ep, &a.tx->fid, FI_TRANSMIT));
	EQUAL(fi_enable(ep), -FI_ENOAV);
	OK(fi_close(&ep->fid));
	warm_up();
}
