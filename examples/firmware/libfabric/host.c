/*
 * A plain libfabric program that talks to the pingpong firmware: messages, then a remote write and a read. It knows only
 * the device's address. FI_RINGFAB_WINDOW says how that is reached.
 * usage: host ADDRESS PORT
 */
#include <endian.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST 65536
#define TAG(kind, number) (1ull << 56 | (uint64_t)(kind) << 32 | (number))
#define CHECK(call) check((call), #call)

enum { HELLO = 1, WELCOME, PING, PONG };

static struct fid_cq *queue;
static unsigned char out[MOST], in[MOST];

static void check(ssize_t result, const char *what) {
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", what, fi_strerror((int)-result));
        exit(1);
    }
}

/* Waits for `count` operations, and returns the length that was received. */
static size_t finish(int count) {
    size_t received = 0;
    while (count--) {
        struct fi_cq_tagged_entry entry;
        ssize_t result = fi_cq_sread(queue, &entry, 1, NULL, 60000);
        if (result == -FI_EAVAIL) {
            struct fi_cq_err_entry error = {0};
            CHECK(fi_cq_readerr(queue, &error, 0));
            result = -error.err;
        }
        check(result, "an operation");
        received += entry.flags & FI_RECV ? entry.len : 0;
    }
    return received;
}

static void fill(size_t len) {
    for (size_t at = 0; at < len; at++)
        out[at] = (unsigned char)rand();
    memset(in, 0, sizeof in);
}

static struct fid_ep *open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_av *vector) {
    struct fid_ep *endpoint;
    CHECK(fi_endpoint(domain, info, &endpoint, NULL));
    CHECK(fi_ep_bind(endpoint, &vector->fid, 0));
    CHECK(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(endpoint));
    return endpoint;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s ADDRESS PORT\n", argv[0]);
        return 2;
    }
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_TAGGED | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->addr_format = FI_SOCKADDR_IN;
    CHECK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));

    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *vector;
    fi_addr_t device;
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &vector, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}, &queue, NULL));
    check(fi_av_insertsvc(vector, argv[1], argv[2], &device, 0, NULL) == 1 ? 0 : -FI_EINVAL, "the device's address");

    /* An endpoint that never talks to the device leaves the window to the one that does. */
    struct fid_ep *bystander = open_endpoint(domain, info, vector), *endpoint = open_endpoint(domain, info, vector);

    struct { uint64_t max_size, key, region_len; } offer;
    CHECK(fi_trecv(endpoint, &offer, sizeof offer, NULL, FI_ADDR_UNSPEC, TAG(WELCOME, 0), 0, NULL));
    CHECK(fi_tsend(endpoint, NULL, 0, NULL, device, TAG(HELLO, 0), NULL));
    check(finish(2) == sizeof offer ? 0 : -FI_EIO, "the device's offer");

    unsigned count = 0;
    for (size_t len = 1; len <= MOST; len *= 2, count++) {
        fill(len);
        CHECK(fi_trecv(endpoint, in, sizeof in, NULL, FI_ADDR_UNSPEC, TAG(PONG, count), 0, NULL));
        CHECK(fi_tsend(endpoint, out, len, NULL, device, TAG(PING, count), NULL));
        check(finish(2) == len && memcmp(in, out, len) == 0 ? 0 : -FI_EIO, "the echo's data");
    }
    printf("%u messages of 1 to %d bytes came back intact\n", count, MOST);

    fill(MOST);
    CHECK(fi_write(endpoint, out, MOST, NULL, device, 0, le64toh(offer.key), NULL));
    finish(1);
    CHECK(fi_read(endpoint, in, MOST, NULL, device, 0, le64toh(offer.key), NULL));
    finish(1);
    check(memcmp(in, out, MOST) == 0 ? 0 : -FI_EIO, "the region's data");
    printf("%d bytes were written to the device's memory and read back intact\n", MOST);

    struct fid *all[] = {&endpoint->fid, &bystander->fid, &queue->fid, &vector->fid, &domain->fid, &fabric->fid};
    for (size_t index = 0; index < sizeof all / sizeof *all; index++)
        CHECK(fi_close(all[index]));
    fi_freeinfo(info);
    fi_freeinfo(hints);
    return 0;
}
