/* The works of ofi.c that send messages, step for step, on UCX. */
#define _GNU_SOURCE
#include <ucp/api/ucp.h>
#define DESCRIBE ucs_status_string
#include "timing.h"

static ucp_worker_h worker;
static ucp_ep_h peer;
static long turn;
static const ucp_request_param_t plain;

static void *post_send(void *bytes, size_t size, int tag) { return ucp_tag_send_nbx(peer, bytes, size, tag, &plain); }
static void *post_receive(void *bytes, size_t size, int tag) { return ucp_tag_recv_nbx(worker, bytes, size, tag, -1, &plain); }

static void finish(void *request)
{
	ucs_status_t status = UCS_PTR_STATUS(request);
	if (UCS_PTR_IS_PTR(request)) {
		while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
			ucp_worker_progress(worker);
		ucp_request_free(request);
	}
	if (status != UCS_OK)
		FAIL("%s", ucs_status_string(status));
}

static void join(struct side *s, int is_thread_safe)
{
	static char mine[4096], theirs[4096];
	ucp_context_h context;
	ucp_address_t *address;
	size_t len;
	MUST(ucp_init(&(ucp_params_t){ .field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG }, NULL, &context));
	ucp_worker_params_t threads = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE };
	threads.thread_mode = is_thread_safe ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE;
	MUST(ucp_worker_create(context, &threads, &worker));
	MUST(ucp_worker_get_address(worker, &address, &len));
	if (len > sizeof mine)
		FAIL("the address is too long");
	tell(s, memcpy(mine, address, len), sizeof mine);
	hear(s, theirs, sizeof theirs);
	ucp_ep_params_t to = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (void *)theirs };
	MUST(ucp_ep_create(worker, &to, &peer));
}

static void round_trip(struct side *s, char *out, char *in, size_t size)
{
	stamp(out, size, ++turn);
	void *receive = post_receive(in, size, 1);
	if (!s->child)
		finish(receive);
	finish(post_send(out, size, 1));
	if (s->child)
		finish(receive);
	check_stamp(in, size, turn);
}

/* UCX ends a short send in its call, so that is its inject too. */
static void batch(struct side *s, const struct flow *flow, char *buffer, size_t size)
{
	char ack = 0;
	void *requests[BATCH], *acked = s->child ? post_receive(&ack, 1, 2) : NULL;
	turn++;
	if (s->child)
		stamp(buffer, size, turn);
	for (int i = 0; i < BATCH; i++)
		requests[i] = (s->child ? post_send : post_receive)(buffer_of(flow, buffer, size, i), size, 1);
	for (int i = 0; i < BATCH; i++)
		finish(requests[i]);
	check_stamp(buffer, size, turn);
	finish(s->child ? acked : post_send(&ack, 1, 2));
}

int main(int argc, char **argv)
{
	const struct flow *flow = argc == 3 ? flow_of(argv[1]) : NULL;
	if (argc != 3 || (!flow && strcmp(argv[1], "latency")))
		FAIL("usage: ucx latency|rate|inject|locked|bandwidth|cold SIZE");
	size_t size = strtoul(argv[2], NULL, 0);
	char *out = memset(malloc(size), 1, size), *in = memset(malloc(size), 0, size);
	alarm(40);
	struct side s = fork_pair();
	join(&s, flow && flow->is_thread_safe);
	pin(!s.child);
	if (!flow) {
		double trip = TIMED(small_or_large(size, 2000, 100), round_trip(&s, out, in, size));
		if (s.child)
			printf("%.3f us one way\n", trip * 5e5);
	} else {
		char *buffers = new_buffers(flow, size);
		double each = TIMED(small_or_large(size, 150, 3), batch(&s, flow, buffers, size)) / BATCH;
		if (s.child)
			print_stream(each, size, flow->counts_bytes);
	}
	fflush(stdout);
	tell(&s, out, 1);
	hear(&s, in, 1);
	_exit(0);
}
