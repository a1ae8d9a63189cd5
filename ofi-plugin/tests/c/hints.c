/* Hints that ask for much, and the orders that they promise. */
#include "harness.h"

enum { LONG = 8 << 20, KEY = 7 };
#define WITH_SENDS (FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_WAS | FI_ORDER_RAS)
/* FI_PROGRESS_CONTROL_UNIFIED, which the headers of 1.17 lack. */
#define UNIFIED_PROGRESS 3

/* The first answer, which must be accepted as hints in its turn. */
static struct fi_info *answer(struct fi_info *hints)
{
	struct fi_info *info, *again;
	OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
	OK(fi_getinfo(API, NULL, NULL, 0, info, &again));
	OK(memcmp(info->tx_attr, again->tx_attr, offsetof(struct fi_tx_attr, tclass)));
	OK(memcmp(info->rx_attr, again->rx_attr, sizeof *info->rx_attr));
	EQUAL(again->ep_attr->max_msg_size, info->ep_attr->max_msg_size);
	EQUAL(again->ep_attr->protocol, info->ep_attr->protocol);
	fi_freeinfo(again);
	fi_freeinfo(hints);
	return info;
}

static void refused(struct fi_info *hints)
{
	struct fi_info *info;
	EQUAL(fi_getinfo(API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

TEST(hints_may_ask_for_any_size_where_there_is_no_limit)
{
	for (int connected = 0; connected < 2; connected++) {
		struct fi_info *hints = hints_for((struct options){ .type = connected ? FI_EP_MSG : FI_EP_RDM, .caps = FI_RMA });
		struct fi_ep_attr *ep = hints->ep_attr;
		struct fi_domain_attr *domain = hints->domain_attr;
		ep->max_msg_size = ep->max_order_raw_size = ep->max_order_war_size = ep->max_order_waw_size = SIZE_MAX;
		domain->cq_cnt = domain->ep_cnt = domain->cntr_cnt = domain->mr_cnt = domain->max_err_data = SIZE_MAX;
		domain->tx_ctx_cnt = domain->rx_ctx_cnt = domain->max_ep_stx_ctx = domain->max_ep_srx_ctx = SIZE_MAX;
		struct fi_info *info = answer(hints);
		ep = info->ep_attr;
		EQUAL(ep->max_msg_size & ep->max_order_raw_size & ep->max_order_war_size & ep->max_order_waw_size, SIZE_MAX);
		EQUAL(info->domain_attr->mr_cnt, SIZE_MAX);
		fi_freeinfo(info);
	}
}

TEST(hints_past_a_real_limit_are_refused)
{
	struct fi_info *hints;
	(hints = hints_for((struct options){ .type = FI_EP_DGRAM }))->ep_attr->max_msg_size = SIZE_MAX;
	refused(hints);
	(hints = fi_allocinfo())->tx_attr->inject_size = SIZE_MAX;
	refused(hints);
	(hints = fi_allocinfo())->tx_attr->msg_order = FI_ORDER_SAR;
	refused(hints);
}

TEST(hints_may_name_our_protocol_and_no_other)
{
	struct fi_info *hints, *info = answer(fi_allocinfo());
	EQUAL(info->ep_attr->protocol, 0x80007266);
	fi_freeinfo(info);
	(hints = fi_allocinfo())->ep_attr->protocol = FI_PROTO_XNET;
	refused(hints);
}

TEST(hints_may_unify_progress)
{
	open_pair((struct options){ .progress = UNIFIED_PROGRESS, .threading = FI_THREAD_DOMAIN });
	EQUAL(a.info->domain_attr->data_progress, UNIFIED_PROGRESS);
	warm_up();
}

TEST(hints_may_order_sends_with_writes_and_reads)
{
	struct fi_info *hints = hints_for((struct options){ .caps = FI_MSG | FI_RMA });
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = WITH_SENDS;
	struct fi_info *info = answer(hints);
	EQUAL(info->tx_attr->msg_order & info->rx_attr->msg_order & WITH_SENDS, WITH_SENDS);
	fi_freeinfo(info);
}

static const size_t lengths[] = { 8, 5000, 100000, LONG };
static char source[LONG], target[LONG], inbox[LONG];

static struct fid_mr *open_with_target(void)
{
	struct fid_mr *region;
	open_pair((struct options){ .caps = FI_TAGGED | FI_RMA });
	OK(fi_mr_reg(b.domain, target, LONG, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
	return region;
}

TEST(in_order_a_message_arrives_after_the_data_of_an_earlier_write)
{
	struct fid_mr *region = open_with_target();
	for (int i = 3; i >= 0; i--) {
		memset(source, i + 1, lengths[i]);
		OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
		POST(fi_write(a.ep, source, lengths[i], NULL, a.peer, 0, KEY, NULL));
		POST(fi_tsend(a.ep, NULL, 0, NULL, a.peer, 0, NULL));
		success(b.rx);
		OK(memcmp(target, source, lengths[i]));
		success(a.tx);
		success(a.tx);
	}
	OK(fi_close(&region->fid));
}

/* A peek shows that the message's header is in, also when its data waits for the receive. */
TEST(in_order_a_write_or_read_is_served_after_an_earlier_message)
{
	struct fid_mr *region = open_with_target();
	char byte = 1;
	for (int round = 0; round < 8; round++) {
		size_t len = lengths[round / 2];
		POST(fi_tsend(a.ep, source, len, NULL, a.peer, round, NULL));
		if (round % 2)
			POST(fi_read(a.ep, &byte, 1, NULL, a.peer, 0, KEY, &byte));
		else
			POST(fi_write(a.ep, &byte, 1, NULL, a.peer, 0, KEY, &byte));
		int left = 2;
		do
			left--;
		while (success(a.tx).op_context != &byte);
		while (!target[0])
			progress();
		OK(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){ .addr = FI_ADDR_UNSPEC, .tag = round }, FI_PEEK | FI_COMPLETION));
		EQUAL(success(b.rx).len, len);
		OK(fi_trecv(b.ep, inbox, len, NULL, FI_ADDR_UNSPEC, round, 0, NULL));
		EQUAL(success(b.rx).len, len);
		if (left)
			success(a.tx);
		target[0] = !(round % 2);
	}
	OK(fi_close(&region->fid));
}

static struct fi_info *for_domain(const char *name, const char *node, const char *service)
{
	struct fi_info *hints = hints_for((struct options){ 0 }), *info = NULL;
	hints->domain_attr->name = name ? strdup(name) : NULL;
	int status = fi_getinfo(API, node, service, FI_SOURCE, hints, &info);
	fi_freeinfo(hints);
	return status ? NULL : info;
}

static void is_at(struct fi_info *info, const char *domain, uint32_t ip, int port)
{
	CHECK(info && !info->next);
	info = answer(info);
	struct sockaddr_in *source = info->src_addr;
	OK(strcmp(info->domain_attr->name, domain));
	EQUAL(ntohl(source->sin_addr.s_addr), ip);
	EQUAL(ntohs(source->sin_port), port);
	fi_freeinfo(info);
}

TEST(hints_may_name_an_interface_or_ringfab_as_the_domain)
{
	is_at(for_domain(NULL, "127.0.0.2", "7"), "lo", INADDR_LOOPBACK + 1, 7);
	is_at(for_domain("lo", NULL, "7"), "lo", INADDR_LOOPBACK, 7);
	is_at(for_domain("lo", "0.0.0.0", "7"), "lo", INADDR_LOOPBACK, 7);
	is_at(for_domain(NULL, "0.0.0.0", NULL), "ringfab", INADDR_ANY, 0);
	is_at(for_domain("ringfab", NULL, "7"), "ringfab", INADDR_LOOPBACK, 7);
	CHECK(!for_domain("lo", "192.0.2.1", "7"));
	setenv("FI_RINGFAB_IFACE", "192.0.2.0/24", 1);
	is_at(for_domain("lo", NULL, "7"), "lo", INADDR_LOOPBACK, 7);
}

/* Open MPI 5 shares one fabric and one domain between its layers this way. */
TEST(an_open_fabric_and_domain_in_the_hints_come_back)
{
	struct fi_info *hints = hints_for((struct options){ 0 }), *info;
	open_resources(&a, (struct options){ 0 });
	hints->fabric_attr->fabric = a.fabric;
	hints->domain_attr->domain = a.domain;
	OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
	CHECK(info->fabric_attr->fabric == a.fabric && info->domain_attr->domain == a.domain);
}
