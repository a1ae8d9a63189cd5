/* Two containers with one private address and port call the same server. It needs the right to make namespaces. */
#include "process.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>

#define SERVER "10.9.0.1"
#define CONTAINER "172.18.0.5"
#define GATEWAY "127.0.0.1"
#define PORT "6000"

enum { REQUEST = 1, REPLY, CLIENTS = 2 };
static int servers_network, client_number;

static struct sockaddr_in at(const char *host)
{
	return (struct sockaddr_in){ AF_INET, htons(atoi(PORT)), { inet_addr(host) } };
}

static void enter_new_network(const char *address)
{
	char command[128];
	OK(unshare(CLONE_NEWNET));
	snprintf(command, sizeof command, "ip link set lo up && ip address add %s/32 dev lo", address);
	OK(system(command));
}

static void relay(int one, int other)
{
	struct pollfd ends[2] = { { one, POLLIN }, { other, POLLIN } };
	char bytes[1024];
	while (poll(ends, 2, -1) > 0) {
		int from = ends[0].revents ? 0 : 1;
		ssize_t len = read(ends[from].fd, bytes, sizeof bytes);
		if (len <= 0 || send(ends[!from].fd, bytes, len, MSG_NOSIGNAL) != len)
			return;
	}
}

/* Carries a container's connections into the server's network, as address translation does. */
static void be_the_gateway(void)
{
	struct sockaddr_in inside = at(GATEWAY), server = at(SERVER);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	OK(bind(listener, (struct sockaddr *)&inside, sizeof inside));
	OK(listen(listener, 4));
	OK(setns(servers_network, CLONE_NEWNET));
	cue(test);
	for (;;) {
		int caller = accept(listener, NULL, NULL), onward = socket(AF_INET, SOCK_STREAM, 0);
		if (!connect(onward, (struct sockaddr *)&server, sizeof server))
			relay(caller, onward);
		close(caller);
		close(onward);
	}
}

/* Tells the test whether its request was delivered, and at the end whether it had a reply. */
static void be_a_client(void)
{
	struct sockaddr_in gateway = at(GATEWAY);
	struct fi_cq_tagged_entry entry;
	int reply;
	enter_new_network(CONTAINER);
	compute_until_cue(spawn(be_the_gateway));
	open_side(&a, (struct options){ .node = CONTAINER, .service = PORT });
	EQUAL(fi_av_insert(a.av, &gateway, 1, &a.peer, 0, NULL), 1);
	OK(fi_trecv(a.ep, &reply, sizeof reply, NULL, FI_ADDR_UNSPEC, REPLY, 0, NULL));
	compute_until_cue(test);
	POST(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){ .addr = a.peer, .tag = REQUEST }, FI_DELIVERY_COMPLETE));
	bool is_heard = !outcome(a.tx);
	cue(test);
	tell(test, &is_heard, sizeof is_heard);
	progress_until_cue(test);
	bool is_answered = fi_cq_read(a.rx, &entry, 1) == 1;
	if (is_answered)
		EQUAL(reply, client_number);
	tell(test, &is_answered, sizeof is_answered);
}

TEST(a_reply_never_reaches_another_client_of_the_same_name)
{
	struct process clients[CLIENTS];
	struct sockaddr_in name = at(CONTAINER);
	bool is_heard[CLIENTS], is_replied_to[CLIENTS] = { 0 }, is_answered;
	enter_new_network(SERVER);
	servers_network = open("/proc/self/ns/net", O_RDONLY);
	for (client_number = 0; client_number < CLIENTS; client_number++)
		clients[client_number] = spawn(be_a_client);
	open_side(&a, (struct options){ .node = SERVER, .service = PORT });
	for (int i = 0; i < CLIENTS; i++) {
		OK(fi_trecv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, REQUEST, 0, NULL));
		cue(clients[i]);
		progress_until_cue(clients[i]);
		hear(clients[i], &is_heard[i], sizeof *is_heard);
	}
	CHECK(is_heard[0]);
	for (int i = 0; i < CLIENTS && is_heard[i]; i++) {
		struct fi_msg_tagged reply = { .msg_iov = &(struct iovec){ &i, sizeof i }, .iov_count = 1, .tag = REPLY };
		EQUAL(fi_av_insert(a.av, &name, 1, &reply.addr, 0, NULL), 1);
		POST(fi_tsendmsg(a.ep, &reply, FI_DELIVERY_COMPLETE));
		is_replied_to[i] = !outcome(a.tx);
	}
	for (int i = 0; i < CLIENTS; i++) {
		cue(clients[i]);
		hear(clients[i], &is_answered, sizeof is_answered);
		EQUAL(is_answered, is_replied_to[i]);
		join(clients[i]);
	}
}
