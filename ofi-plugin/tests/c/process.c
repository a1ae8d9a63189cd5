#include "process.h"
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

struct process test;

static void fail_with_child(int number, siginfo_t *child, void *context)
{
	(void)number, (void)context;
	if (child->si_status != (child->si_code == CLD_EXITED ? 0 : SIGKILL))
		_exit(1);
}

static bool is_mapped(const char *path)
{
	char line[1024];
	bool is_found = false;
	FILE *maps = fopen("/proc/self/maps", "r");
	CHECK(maps);
	while (fgets(line, sizeof line, maps))
		is_found |= !!strstr(line, path);
	fclose(maps);
	return is_found;
}

struct process spawn(void (*role)(void))
{
	struct sigaction action = { .sa_sigaction = fail_with_child, .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP };
	int ends[2];
	OK(sigaction(SIGCHLD, &action, NULL));
	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid_t parent = getpid(), pid = fork();
	CHECK(pid >= 0);
	close(ends[!!pid]);
	if (pid)
		return (struct process){ pid, ends[0] };
	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	EQUAL(getppid(), parent);
	test = (struct process){ parent, ends[1] };
	const char *provider = getenv("SPAWNED_PROVIDER_PATH");
	if (provider)
		OK(setenv("FI_PROVIDER_PATH", provider, 1));
	role();
	CHECK(!provider || is_mapped(provider));
	exit(0);
}

static int next_status(struct process other)
{
	int status;
	EQUAL(waitpid(other.pid, &status, WUNTRACED), other.pid);
	return status;
}

void join(struct process other)
{
	OK(next_status(other));
}

void stop(struct process other)
{
	OK(kill(other.pid, SIGSTOP));
	int status = next_status(other);
	CHECK(WIFSTOPPED(status));
}

void destroy(struct process other)
{
	OK(kill(other.pid, SIGKILL));
	int status = next_status(other);
	CHECK(WIFSIGNALED(status));
}

void tell(struct process other, const void *bytes, size_t len)
{
	EQUAL(send(other.socket, bytes, len, MSG_NOSIGNAL), len);
}

void hear(struct process other, void *bytes, size_t len)
{
	EQUAL(recv(other.socket, bytes, len, MSG_WAITALL), len);
}

void cue(struct process other)
{
	tell(other, "", 1);
}

bool has_cued(struct process other)
{
	return poll(&(struct pollfd){ other.socket, POLLIN }, 1, 0) == 1;
}

void compute_until_cue(struct process other)
{
	hear(other, &(char){ 0 }, 1);
}

void progress_until_cue(struct process other)
{
	while (!has_cued(other))
		progress();
	compute_until_cue(other);
}

fi_addr_t meet(struct process other)
{
	struct sockaddr_storage name = { 0 };
	fi_addr_t addr;
	OK(fi_getname(&a.ep->fid, &name, &(size_t){ sizeof name }));
	tell(other, &name, sizeof name);
	hear(other, &name, sizeof name);
	EQUAL(fi_av_insert(a.av, &name, 1, &addr, 0, NULL), 1);
	return addr;
}

fi_addr_t link_up(struct process other)
{
	fi_addr_t addr = meet(other);
	OK(fi_trecv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	POST(fi_tsend(a.ep, NULL, 0, NULL, addr, 0, NULL));
	success(a.tx);
	success(a.rx);
	cue(other);
	progress_until_cue(other);
	return addr;
}
