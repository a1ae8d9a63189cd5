/* What programs with a fixed list of providers ask. It must hold under our own name, and under the alias. */
#include "harness.h"

enum { KEY = 3, BULK = 1 << 20 };

static void open_as_mercury_does(struct side *side)
{
	struct options with = { .caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV,
				.progress = FI_PROGRESS_MANUAL,
				.threading = FI_THREAD_SAFE,
				.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_LOCAL | FI_MR_ENDPOINT,
				.wait = FI_WAIT_FD };
	struct fi_info *hints = hints_for(with), *info;
	hints->fabric_attr->prov_name = strdup(provider_name());
	hints->ep_attr->protocol = strcmp(provider_name(), "tcp") ? FI_PROTO_UNSPEC : FI_PROTO_XNET;
	hints->mode = FI_ASYNC_IOV | FI_CONTEXT;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->tx_attr->op_flags = FI_INJECT_COMPLETE;
	hints->tx_attr->size = 16384;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
	hints->src_addrlen = sizeof(struct sockaddr_in);
	hints->src_addr = malloc(hints->src_addrlen);
	*(struct sockaddr_in *)hints->src_addr = (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
	CHECK(!info->next);
	OK(strcmp(info->fabric_attr->prov_name, provider_name()));
	OK(strcmp(info->domain_attr->name, "lo"));
	EQUAL(info->addr_format, FI_SOCKADDR_IN);
	EQUAL(info->ep_attr->protocol == FI_PROTO_XNET, hints->ep_attr->protocol == FI_PROTO_XNET);
	open_resources(side, with);
	side->ep = open_endpoint(side, info, with);
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

TEST(an_rpc_library_finds_us_and_serves_a_call_with_bulk_data)
{
	static char bulk[BULK], pulled[BULK], calls[4096];
	struct fid_mr *region;
	struct iovec room = { calls, sizeof calls };
	char reply[8];
	open_as_mercury_does(&a);
	open_as_mercury_does(&b);
	a.peer = introduce(b.ep, &a);
	memset(bulk, 7, BULK);
	OK(fi_mr_reg(a.domain, bulk, BULK, FI_REMOTE_READ, 0, KEY, 0, &region, NULL));
	OK(fi_recvmsg(b.ep, &(struct fi_msg){ &room, NULL, 1, FI_ADDR_UNSPEC }, FI_MULTI_RECV));
	OK(fi_trecv(a.ep, reply, sizeof reply, NULL, a.peer, 42, 0, NULL));

	/* The server has never heard of the client, whose name is in the call. */
	struct sockaddr_in name;
	OK(fi_getname(&a.ep->fid, &name, &(size_t){ sizeof name }));
	POST(fi_senddata(a.ep, &name, sizeof name, NULL, 42, a.peer, NULL));
	struct fi_cq_tagged_entry call = success(b.rx);
	EQUAL(fi_av_insert(b.av, call.buf, 1, &b.peer, 0, NULL), 1);
	POST(fi_read(b.ep, pulled, BULK, NULL, b.peer, 0, KEY, NULL));
	success(b.tx);
	OK(memcmp(pulled, bulk, BULK));
	POST(fi_tsend(b.ep, "done", 5, NULL, b.peer, call.data, NULL));
	EQUAL(success(a.rx).len, 5);
	OK(fi_close(&region->fid));
}
