/* Messages, and the entries that they leave in completion queues. */
#include "harness.h"

static char buffer[256];

static void receive(uint64_t tag, void *context)
{
	OK(fi_trecv(b.ep, buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, tag, 0, context));
}

TEST(an_entry_says_all_about_its_message)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	open_pair((struct options){ .caps = FI_TAGGED | FI_SOURCE, .threading = FI_THREAD_DOMAIN });
	OK(fi_trecv(b.ep, buffer, sizeof buffer, NULL, 77, 0x100, 0xff, &b));
	POST(fi_tsenddata(a.ep, "hello", 6, NULL, 0xfeedfacecafe, a.peer, 0x123, &a));
	entry = success(a.tx);
	CHECK(entry.op_context == &a && entry.flags == (FI_TAGGED | FI_SEND));
	while (fi_cq_readfrom(b.rx, &entry, 1, &source) != 1)
		progress();
	EQUAL(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
	CHECK(entry.op_context == &b && entry.len == 6 && entry.tag == 0x123 && entry.data == 0xfeedfacecafe);
	EQUAL(source, b.peer);
	OK(strcmp(buffer, "hello"));
}

TEST(each_format_has_its_own_stride)
{
	size_t words[] = { [FI_CQ_FORMAT_CONTEXT] = 1, [FI_CQ_FORMAT_MSG] = 3,
			   [FI_CQ_FORMAT_DATA] = 5, [FI_CQ_FORMAT_TAGGED] = 6 };
	for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
		uint64_t entries[16];
		memset(entries, 0xff, sizeof entries);
		open_pair((struct options){ .format = format, .counted = FI_RECV });
		for (long i = 1; i <= 2; i++) {
			receive(0, (void *)i);
			POST(fi_tinject(a.ep, "abc", 3, a.peer, 0));
		}
		reaches(b.counter, 2);
		OK(fi_cq_read(b.rx, NULL, 0));
		EQUAL(fi_cq_read(b.rx, entries, 2), 2);
		CHECK(entries[0] == 1 && entries[words[format]] == 2 && entries[2 * words[format]] == UINT64_MAX);
		EQUAL(fi_cq_read(b.rx, NULL, 0), -FI_EAGAIN);
		close_side(&a);
		close_side(&b);
	}
}

TEST(a_truncation_keeps_its_place_in_line)
{
	struct fi_cq_tagged_entry entries[4];
	struct fi_cq_err_entry error = { 0 };
	open_pair((struct options){ .counted = FI_RECV });
	for (int i = 0; i < 3; i++) {
		OK(fi_trecv(b.ep, buffer, i == 1 ? 2 : 8, NULL, FI_ADDR_UNSPEC, 5, 0, buffer + i));
		POST(fi_tinject(a.ep, "1234567", 8, a.peer, 5));
	}
	reaches(b.counter, 2);
	EQUAL(fi_cntr_readerr(b.counter), 1);
	EQUAL(fi_cq_readerr(b.rx, &error, 0), -FI_EAGAIN);
	EQUAL(fi_cq_read(b.rx, entries, 4), 1);
	error = failure(b.rx);
	CHECK(error.err == FI_ETRUNC && error.op_context == buffer + 1 && error.len == 2 && error.olen == 6 && error.tag == 5);
	CHECK(strstr(fi_cq_strerror(b.rx, error.prov_errno, error.err_data, NULL, 0), "longer than the buffer"));
	EQUAL(fi_cq_read(b.rx, entries, 4), 1);
}

TEST(a_receive_with_no_buffer_has_no_room_whatever_its_length)
{
	open_pair((struct options){ 0 });
	for (int len = 0; len < 2; len++) {
		OK(fi_recv(b.ep, NULL, 1024, NULL, FI_ADDR_UNSPEC, NULL));
		POST(fi_inject(a.ep, "x", len, a.peer));
	}
	EQUAL(success(b.rx).len, 0);
	EQUAL(failure(b.rx).olen, 1);
}

TEST(an_error_entry_is_as_long_as_the_callers_version_has_it)
{
	uint32_t versions[] = { FI_VERSION(1, 4), API, fi_version() };
	for (int i = 0; i < 3; i++) {
		enum { UNTOUCHED = 42, DATA_SIZE = 9, SOURCE = 10, PAST = 11 };
		bool has_size = versions[i] >= FI_VERSION(1, 5), has_source = versions[i] >= FI_VERSION(1, 20);
		union { struct fi_cq_err_entry error; uint64_t words[PAST + 1]; } got = {
			.words = { [DATA_SIZE] = has_size ? 0 : UNTOUCHED, [SOURCE] = UNTOUCHED, [PAST] = UNTOUCHED }
		};
		open_pair((struct options){ .api = versions[i] });
		receive(1, buffer);
		OK(fi_cancel(&b.ep->fid, buffer));
		EQUAL(fi_cq_read(b.rx, buffer, 1), -FI_EAVAIL);
		EQUAL(fi_cq_readerr(b.rx, &got.error, 0), 1);
		CHECK(got.error.err == FI_ECANCELED && got.error.flags & FI_RECV);
		EQUAL(got.words[DATA_SIZE], has_size ? 0 : UNTOUCHED);
		EQUAL(got.words[SOURCE], has_source ? FI_ADDR_NOTAVAIL : UNTOUCHED);
		EQUAL(got.words[PAST], UNTOUCHED);
		close_side(&a);
		close_side(&b);
	}
}

TEST(an_unmatched_send_can_be_cancelled)
{
	open_pair((struct options){ .node = "::1" });
	warm_up();
	POST(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){ .addr = a.peer, .context = &a }, FI_MATCH_COMPLETE));
	stays_empty(a.tx);
	OK(fi_cancel(&a.ep->fid, &a));
	EQUAL(failure(a.tx).err, FI_ECANCELED);
}

TEST(peek_claim_and_discard)
{
	struct fi_context context;
	struct iovec into = { buffer, sizeof buffer };
	struct fi_msg_tagged message = { .msg_iov = &into, .iov_count = 1, .addr = FI_ADDR_UNSPEC,
					 .tag = 7, .context = &context };
	open_pair((struct options){ 0 });
	OK(fi_trecvmsg(b.ep, &message, FI_PEEK));
	EQUAL(failure(b.rx).err, FI_ENOMSG);
	POST(fi_tinject(a.ep, "first", 6, a.peer, 7));
	POST(fi_tinject(a.ep, "second", 7, a.peer, 7));
	warm_up();
	OK(fi_trecvmsg(b.ep, &message, FI_PEEK | FI_CLAIM));
	EQUAL(success(b.rx).len, 6);
	struct fi_msg_tagged other = { .addr = FI_ADDR_UNSPEC, .tag = 7, .context = buffer };
	OK(fi_trecvmsg(b.ep, &other, FI_PEEK | FI_DISCARD));
	EQUAL(success(b.rx).len, 7);
	OK(fi_trecvmsg(b.ep, &message, FI_CLAIM));
	CHECK(success(b.rx).op_context == &context);
	OK(strcmp(buffer, "first"));
	OK(fi_trecvmsg(b.ep, &message, FI_PEEK));
	EQUAL(failure(b.rx).err, FI_ENOMSG);
}

TEST(vectors_gather_and_scatter)
{
	struct iovec from[] = { { "ab", 2 }, { NULL, 0 }, { "cde", 3 } }, into[] = { { buffer, 1 }, { buffer + 8, 8 } };
	open_pair((struct options){ 0 });
	OK(fi_recvv(b.ep, into, NULL, 2, FI_ADDR_UNSPEC, NULL));
	POST(fi_sendv(a.ep, from, NULL, 3, a.peer, NULL));
	EQUAL(success(b.rx).len, 5);
	CHECK(!strcmp(buffer, "a") && !strcmp(buffer + 8, "bcde"));
}

TEST(the_inject_flag_frees_the_buffer_even_before_the_link_is_up)
{
	char text[] = "original";
	struct iovec from = { text, sizeof text };
	open_pair((struct options){ 0 });
	POST(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){ .msg_iov = &from, .iov_count = 1, .addr = a.peer }, FI_INJECT));
	memset(text, 0, sizeof text);
	receive(0, NULL);
	success(a.tx);
	success(b.rx);
	OK(strcmp(buffer, "original"));
}

TEST(a_multi_receive_buffer_is_released_below_its_minimum)
{
	size_t minimum = 10, len = sizeof minimum;
	struct iovec into = { buffer, 25 };
	open_pair((struct options){ .caps = FI_MSG | FI_MULTI_RECV });
	OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, len));
	minimum = 0;
	OK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &len));
	EQUAL(minimum, 10);
	OK(fi_recvmsg(b.ep, &(struct fi_msg){ .msg_iov = &into, .iov_count = 1, .addr = FI_ADDR_UNSPEC }, FI_MULTI_RECV));
	POST(fi_inject(a.ep, "1234567", 8, a.peer));
	POST(fi_inject(a.ep, "abcdefg", 8, a.peer));
	struct fi_cq_tagged_entry first = success(b.rx), second = success(b.rx);
	CHECK(first.buf == buffer && !(first.flags & FI_MULTI_RECV) && !strcmp(second.buf, "abcdefg"));
	CHECK(second.flags & FI_MULTI_RECV || success(b.rx).flags & FI_MULTI_RECV);
}

TEST(default_flags_and_aliases_decide_what_a_selective_queue_reports)
{
	uint64_t flags = FI_TRANSMIT;
	struct fid_ep *alias;
	open_pair((struct options){ .cq_bind = FI_SELECTIVE_COMPLETION, .counted = FI_SEND });
	POST(fi_tsend(a.ep, "", 1, NULL, a.peer, 0, NULL));
	reaches(a.counter, 1);
	stays_empty(a.tx);
	OK(fi_ep_alias(a.ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	POST(fi_tsend(alias, "", 1, NULL, a.peer, 0, &alias));
	CHECK(success(a.tx).op_context == &alias);
	EQUAL(fi_close(&a.ep->fid), -FI_EBUSY);
	OK(fi_close(&alias->fid));
	OK(fi_control(&a.ep->fid, FI_GETOPSFLAG, &flags));
	EQUAL(flags & FI_COMPLETION, 0);
	flags = FI_TRANSMIT | FI_COMPLETION;
	OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags));
	POST(fi_tsend(a.ep, "", 1, NULL, a.peer, 0, &flags));
	CHECK(success(a.tx).op_context == &flags);
	POST(fi_tinject(a.ep, "", 1, a.peer, 0));
	reaches(a.counter, 4);
	stays_empty(a.tx);
}

TEST(match_complete_waits_for_the_receive)
{
	open_pair((struct options){ 0 });
	warm_up();
	POST(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){ .addr = a.peer, .tag = 3 }, FI_MATCH_COMPLETE));
	stays_empty(a.tx);
	receive(3, NULL);
	success(a.tx);
}

TEST(a_directed_receive_ignores_other_senders)
{
	open_pair((struct options){ .caps = FI_TAGGED | FI_DIRECTED_RECV });
	fi_addr_t itself = introduce(b.ep, &b);
	OK(fi_trecv(b.ep, buffer, sizeof buffer, NULL, itself, 0, 0, NULL));
	POST(fi_tinject(a.ep, "other", 6, a.peer, 0));
	stays_empty(b.rx);
	POST(fi_tinject(b.ep, "self", 5, itself, 0));
	EQUAL(success(b.rx).len, 5);
}

TEST(an_unknown_sender_has_no_address_or_is_an_error_that_names_it)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	open_pair((struct options){ .caps = FI_TAGGED | FI_SOURCE });
	OK(fi_av_remove(b.av, &b.peer, 1, 0));
	receive(0, NULL);
	POST(fi_tinject(a.ep, "who", 4, a.peer, 0));
	while (fi_cq_readfrom(b.rx, &entry, 1, &source) != 1)
		progress();
	EQUAL(source, FI_ADDR_NOTAVAIL);
	close_side(&a);
	close_side(&b);

	open_pair((struct options){ .caps = FI_TAGGED | FI_SOURCE | FI_SOURCE_ERR });
	OK(fi_av_remove(b.av, &b.peer, 1, 0));
	receive(0, NULL);
	POST(fi_tinject(a.ep, "who", 4, a.peer, 0));
	struct fi_cq_err_entry error = failure(b.rx);
	CHECK(error.err == FI_EADDRNOTAVAIL && error.len == 4 && error.err_data_size == sizeof(struct sockaddr_in));
	EQUAL(fi_av_insert(b.av, error.err_data, 1, &b.peer, 0, NULL), 1);
	OK(fi_trecv(a.ep, buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	POST(fi_tinject(b.ep, "me", 3, b.peer, 0));
	EQUAL(success(a.rx).len, 3);
}

TEST(a_queue_can_be_as_long_as_the_manual_says)
{
	struct fid_cq *cq;
	struct fid_eq *eq;
	open_resources(&a, (struct options){ 0 });
	EQUAL(fi_cq_open(a.domain, &(struct fi_cq_attr){ .size = (1 << 24) + 1 }, &cq, NULL), -FI_EINVAL);
	EQUAL(fi_eq_open(a.fabric, &(struct fi_eq_attr){ .size = (1 << 24) + 1 }, &eq, NULL), -FI_EINVAL);
	OK(fi_cq_open(a.domain, &(struct fi_cq_attr){ .size = 1 << 24 }, &cq, NULL));
	OK(fi_close(&cq->fid));
}

TEST(a_tiny_queue_loses_nothing)
{
	open_pair((struct options){ .cq_size = 4 });
	for (long i = 0; i < 500; i++) {
		receive(i, (void *)i);
		POST(fi_tinject(a.ep, "", 1, a.peer, i));
	}
	for (long i = 0; i < 500; i++)
		EQUAL(success(b.rx).op_context, i);
}

TEST(a_send_to_a_closed_endpoint_fails_visibly)
{
	open_pair((struct options){ 0 });
	close_side(&b);
	POST(fi_tsend(a.ep, "", 1, NULL, a.peer, 0, &a));
	struct fi_cq_err_entry error = failure(a.tx);
	CHECK(error.op_context == &a && error.err == FI_ECONNREFUSED);
}

TEST(only_peers_with_the_same_auth_key_talk)
{
	open_pair((struct options){ .auth_key = "the key of this job" });
	warm_up();
	close_side(&a);
	open_resources(&a, (struct options){ .auth_key = "the key of another job" });
	a.ep = open_endpoint(&a, a.info, (struct options){ 0 });
	POST(fi_tsend(a.ep, "", 1, NULL, introduce(b.ep, &a), 0, NULL));
	EQUAL(failure(a.tx).err, FI_EKEYREJECTED);
}

TEST(datagrams_carry_remote_data)
{
	open_pair((struct options){ .type = FI_EP_DGRAM });
	OK(fi_recv(b.ep, buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_senddata(a.ep, "datagram", 9, NULL, 99, a.peer, NULL));
	success(a.tx);
	struct fi_cq_tagged_entry entry = success(b.rx);
	CHECK(entry.len == 9 && entry.data == 99 && !strcmp(buffer, "datagram"));
}

TEST(a_datagram_from_an_unknown_sender_names_it)
{
	struct sockaddr_in name;
	size_t len = sizeof name;
	open_pair((struct options){ .type = FI_EP_DGRAM, .caps = FI_MSG | FI_SOURCE | FI_SOURCE_ERR });
	OK(fi_av_remove(b.av, &b.peer, 1, 0));
	OK(fi_recv(b.ep, buffer, sizeof buffer, NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_inject(a.ep, "who", 4, a.peer));
	struct fi_cq_err_entry error = failure(b.rx);
	OK(fi_getname(&a.ep->fid, &name, &len));
	CHECK(error.err == FI_EADDRNOTAVAIL && error.err_data_size == len && !memcmp(error.err_data, &name, len));
}
