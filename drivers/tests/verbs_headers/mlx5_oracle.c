/* Builds mlx5 entries with the helpers, structs and constants of mlx5dv.h. Reads one order a line, as a word and
 * numbers, and prints each entry in hex. */
#include <infiniband/mlx5dv.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Alignas(64) uint8_t entry[1024];

static uint64_t number(void)
{
	uint64_t value;

	if (scanf("%" SCNu64, &value) != 1)
		exit(1);
	return value;
}

static size_t data_segment(uint8_t *at)
{
	uint64_t address = number(), len = number(), key = number();

	mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)at, len, key, address);
	return len ? sizeof(struct mlx5_wqe_data_seg) : 0;
}

/* Byte i of the payload is i + 1. */
static size_t inline_segment(uint8_t *at)
{
	struct mlx5_wqe_inl_data_seg *segment = (void *)at;
	size_t len = number();

	segment->byte_count = htobe32(len | MLX5_INLINE_SEG);
	for (size_t i = 0; i < len; i++)
		at[sizeof(*segment) + i] = i + 1;
	return len ? sizeof(*segment) + len : 0;
}

static size_t request(uint8_t opcode)
{
	uint64_t position = number(), qp = number(), signal = number();
	uint32_t immediate = opcode == MLX5_OPCODE_SEND_IMM ? number() : 0;
	size_t len = sizeof(struct mlx5_wqe_ctrl_seg);

	if (opcode == MLX5_OPCODE_RDMA_WRITE || opcode == MLX5_OPCODE_RDMA_READ) {
		struct mlx5_wqe_raddr_seg *remote = (void *)(entry + len);

		remote->raddr = htobe64(number());
		remote->rkey = htobe32(number());
		len += sizeof(*remote);
	}
	len += number() ? inline_segment(entry + len) : data_segment(entry + len);
	mlx5dv_set_ctrl_seg((void *)entry, position, opcode, 0, qp, signal ? MLX5_WQE_CTRL_CQ_UPDATE : 0,
			    (len + 15) / 16, 0, htobe32(immediate));
	return len;
}

static size_t receive(void)
{
	size_t len = data_segment(entry);

	mlx5dv_set_data_seg((void *)(entry + len), 0, MLX5_INVALID_LKEY, 0);
	return len + sizeof(struct mlx5_wqe_data_seg);
}

static size_t completion(uint8_t opcode, uint8_t syndrome)
{
	struct mlx5_cqe64 *cqe = (void *)entry;

	memset(cqe, 0x5a, sizeof(*cqe));
	cqe->op_own = opcode << 4;
	mlx5dv_set_cqe_owner(cqe, number());
	cqe->sop_drop_qpn = htobe32(MLX5_OPCODE_SEND << 24 | number());
	cqe->wqe_counter = htobe16(number());
	cqe->byte_cnt = htobe32(number());
	cqe->imm_inval_pkey = htobe32(number());
	if (syndrome)
		((struct mlx5_err_cqe *)cqe)->syndrome = syndrome;
	if (mlx5dv_get_cqe_opcode(cqe) != opcode)
		exit(1);
	return sizeof(*cqe);
}

static size_t scattered(void)
{
	size_t len = completion(MLX5_CQE_RESP_SEND, 0);

	((struct mlx5_cqe64 *)entry)->op_own |= MLX5_INLINE_SCATTER_32;
	return len;
}

static size_t record(void)
{
	__be32 *words = (void *)entry;

	words[MLX5_RCV_DBR] = htobe32(number());
	words[MLX5_SND_DBR] = htobe32(number());
	return 2 * sizeof(*words);
}

/* A doorbell page after arming. */
static size_t arm(void)
{
	__be32 *words = (void *)(entry + MLX5_CQ_DOORBELL);

	words[0] = htobe32(number() << 28 | MLX5_CQ_DB_REQ_NOT);
	words[0] |= htobe32(number());
	words[1] = htobe32(number());
	return 64;
}

static size_t build(const char *order)
{
#define ON(word, result) if (!strcmp(order, word)) return result
	ON("send", request(MLX5_OPCODE_SEND));
	ON("send_immediate", request(MLX5_OPCODE_SEND_IMM));
	ON("write", request(MLX5_OPCODE_RDMA_WRITE));
	ON("read", request(MLX5_OPCODE_RDMA_READ));
	ON("receive", receive());
	ON("record", record());
	ON("arm", arm());
	ON("unwritten", completion(MLX5_CQE_INVALID, 0));
	ON("sent", completion(MLX5_CQE_REQ, 0));
	ON("received", completion(MLX5_CQE_RESP_SEND, 0));
	ON("received_immediate", completion(MLX5_CQE_RESP_SEND_IMM, 0));
	ON("written_immediate", completion(MLX5_CQE_RESP_WR_IMM, 0));
	ON("scattered", scattered());
	ON("length", completion(MLX5_CQE_RESP_ERR, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR));
	ON("protection", completion(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR));
	ON("local_access", completion(MLX5_CQE_RESP_ERR, MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR));
	ON("flushed", completion(MLX5_CQE_RESP_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR));
	ON("remote_access", completion(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR));
	ON("remote_invalid", completion(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR));
	ON("remote_operation", completion(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR));
	ON("no_answer", completion(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR));
	ON("no_receive", completion(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR));
	ON("bad_response", completion(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_BAD_RESP_ERR));
	exit(1);
}

int main(void)
{
	char order[32];

	while (scanf("%31s", order) == 1) {
		memset(entry, 0, sizeof(entry));
		for (size_t len = build(order), i = 0; i < len; i++)
			printf("%02x", entry[i]);
		puts("");
		fflush(stdout);
	}
}
