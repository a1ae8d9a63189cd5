/* fi_getinfo, and address vectors. */
#include "harness.h"
#include <arpa/inet.h>
#include <sys/wait.h>

static int ask(struct fi_info *hints, struct fi_info **info)
{
	int status = fi_getinfo(API, NULL, NULL, 0, hints, info);
	fi_freeinfo(hints);
	return status;
}

TEST(without_hints_the_three_types_are_listed_and_nothing_is_layered_on_them)
{
	enum fi_ep_type in_order[] = { FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM };
	struct fi_info *all, *info;
	OK(ask(NULL, &all));
	info = all;
	for (int i = 0; i < 3; i++, info = info->next) {
		EQUAL(info->ep_attr->type, in_order[i]);
		OK(strcmp(info->fabric_attr->prov_name, "ringfab"));
		EQUAL(info->mode | info->domain_attr->mr_mode, 0);
		EQUAL(info->caps & FI_SOURCE_ERR, 0);
		CHECK(info->src_addr);
	}
	CHECK(!info);
	CHECK(all->ep_attr->mem_tag_format >> 63);
	fi_freeinfo(all);
}

TEST(every_answer_is_accepted_as_hints)
{
	struct fi_info *all, *again;
	OK(ask(NULL, &all));
	for (struct fi_info *info = all; info; info = info->next) {
		OK(ask(fi_dupinfo(info), &again));
		EQUAL(again->caps, info->caps);
		fi_freeinfo(again);
	}
	fi_freeinfo(all);
}

TEST(only_the_primary_capabilities_asked_for_are_granted)
{
	struct fi_info *info;
	OK(ask(hints_for((struct options){ .caps = FI_TAGGED | FI_SEND, .threading = FI_THREAD_DOMAIN }), &info));
	EQUAL(info->caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_SEND | FI_RECV | FI_WRITE),
	      FI_TAGGED | FI_SEND);
	EQUAL(info->domain_attr->threading, FI_THREAD_DOMAIN);
	fi_freeinfo(info);
}

TEST(hints_that_cannot_be_met_give_no_data)
{
	struct fi_info *hints, *info;
	EQUAL(ask(hints_for((struct options){ .caps = FI_MSG | FI_HMEM }), &info), -FI_ENODATA);
	EQUAL(ask(hints_for((struct options){ .type = FI_EP_DGRAM, .caps = FI_RMA }), &info), -FI_ENODATA);
	(hints = fi_allocinfo())->tx_attr->inject_size = 1 << 30;
	EQUAL(ask(hints, &info), -FI_ENODATA);
	(hints = fi_allocinfo())->addr_format = FI_SOCKADDR_IB;
	EQUAL(ask(hints, &info), -FI_ENODATA);
	(hints = fi_allocinfo())->domain_attr->name = strdup("another");
	EQUAL(ask(hints, &info), -FI_ENODATA);
}

TEST(node_and_service_become_addresses)
{
	struct fi_info *info;
	OK(fi_getinfo(API, "127.0.0.1", "4711", 0, NULL, &info));
	EQUAL(ntohs(((struct sockaddr_in *)info->dest_addr)->sin_port), 4711);
	EQUAL(((struct sockaddr_in *)info->src_addr)->sin_port, 0);
	fi_freeinfo(info);
	OK(fi_getinfo(API, "::1", "4711", FI_SOURCE, NULL, &info));
	EQUAL(info->addr_format, FI_SOCKADDR_IN6);
	EQUAL(info->src_addrlen, sizeof(struct sockaddr_in6));
	CHECK(!info->dest_addr);
	fi_freeinfo(info);
}

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
}

TEST(a_table_skips_bad_addresses_and_reuses_the_lowest_index)
{
	struct sockaddr_in names[] = { loopback(1), { 0 }, loopback(3) }, found;
	fi_addr_t addrs[3];
	int errors[3];
	char text[64];
	size_t len = sizeof found, room = sizeof text;
	open_resources(&a, (struct options){ 0 });
	EQUAL(fi_av_insert(a.av, names, 3, addrs, FI_SYNC_ERR, errors), 2);
	CHECK(addrs[0] == 0 && addrs[1] == FI_ADDR_NOTAVAIL && addrs[2] == 1);
	CHECK(!errors[0] && errors[1] && !errors[2]);
	OK(fi_av_lookup(a.av, 1, &found, &len));
	OK(memcmp(&found, &names[2], sizeof found));
	OK(strcmp(fi_av_straddr(a.av, &found, text, &room), "fi_sockaddr_in://127.0.0.1:3"));
	OK(fi_av_remove(a.av, addrs, 1, 0));
	EQUAL(fi_av_lookup(a.av, 0, &found, &len), -FI_EINVAL);
	EQUAL(fi_av_insertsvc(a.av, "127.0.0.1", "4", addrs, 0, NULL), 1);
	EQUAL(addrs[0], 0);
	EQUAL(fi_av_insertsym(a.av, "127.0.0.1", 1, "5", 3, addrs, 0, NULL), 3);
	OK(fi_av_lookup(a.av, addrs[2], &found, &len));
	EQUAL(ntohs(found.sin_port), 7);
}

TEST(an_asynchronous_insert_reports_on_the_event_queue)
{
	struct sockaddr_in names[] = { loopback(1), { 0 } };
	struct fi_eq_entry entry;
	struct fi_eq_err_entry error = { 0 };
	struct fid_av *av;
	fi_addr_t addrs[2];
	uint32_t event;
	open_resources(&a, (struct options){ 0 });
	OK(fi_av_open(a.domain, &(struct fi_av_attr){ .flags = FI_EVENT }, &av, NULL));
	EQUAL(fi_av_insert(av, names, 2, addrs, 0, names), -FI_ENOEQ);
	OK(fi_av_bind(av, &a.eq->fid, 0));
	OK(fi_av_insert(av, names, 2, addrs, 0, names));
	EQUAL(fi_eq_read(a.eq, &event, &entry, sizeof entry, 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(a.eq, &error, 0), sizeof error);
	CHECK(error.fid == &av->fid && error.context == names && error.data == 1 && error.err > 0);
	EQUAL(fi_eq_read(a.eq, &event, &entry, sizeof entry, 0), sizeof entry);
	CHECK(event == FI_AV_COMPLETE && entry.context == names && entry.data == 1);
	OK(fi_close(&av->fid));
}

TEST(a_named_vector_is_shared_between_processes)
{
	struct sockaddr_in name = loopback(9), found;
	size_t len = sizeof found;
	char title[32];
	struct fid_av *av, *reader;
	int status;
	snprintf(title, sizeof title, "test-%d", getpid());
	struct fi_av_attr writing = { .name = title, .count = 4 }, reading = { .name = title, .flags = FI_READ };
	open_resources(&a, (struct options){ .caps = FI_MSG | FI_SHARED_AV });
	CHECK(fi_av_open(a.domain, &reading, &reader, NULL) < 0);
	OK(fi_av_open(a.domain, &writing, &av, NULL));
	EQUAL(fi_av_insert(av, &name, 1, NULL, 0, NULL), 1);
	if (!fork()) {
		open_resources(&b, (struct options){ .caps = FI_MSG | FI_SHARED_AV });
		OK(fi_av_open(b.domain, &reading, &reader, NULL));
		OK(fi_av_lookup(reader, ((fi_addr_t *)reading.map_addr)[0], &found, &len));
		_exit(!!memcmp(&found, &name, sizeof name));
	}
	wait(&status);
	OK(status);
	OK(fi_close(&av->fid));
}
