#include "base/bpf.h"

#include <string.h>

enum { WORD_BITS = 32, FOR_PACKETS = 0 }; // in place of a number of words

// One of SKF_AD_. No packet here has a VLAN tag, a hash or a queue.
static bool load_ancillary(uint32_t which, const struct bpf_packet *packet, uint32_t *out)
{
	const uint32_t values[SKF_AD_MAX] = { [SKF_AD_PROTOCOL] = packet->protocol,
					      [SKF_AD_PKTTYPE] = packet->type,
					      [SKF_AD_IFINDEX] = packet->device,
					      [SKF_AD_MARK] = packet->mark,
					      [SKF_AD_HATYPE] = packet->device_type };
	if (which >= SKF_AD_MAX || which % 4 || which == SKF_AD_NLATTR ||
	    which == SKF_AD_NLATTR_NEST || which == SKF_AD_ALU_XOR_X ||
	    which == SKF_AD_PAY_OFFSET || which == SKF_AD_RANDOM)
		return false;
	*out = values[which];
	return true;
}

static bool is_ancillary(const struct sock_filter *insn)
{
	return BPF_MODE(insn->code) == BPF_ABS && insn->k >= (uint32_t)SKF_AD_OFF;
}

// Those that seccomp lacks, and its loads.
static bool is_valid_for_packets(struct sock_filter insn)
{
	uint32_t value;
	switch (insn.code) {
	case BPF_LD | BPF_W | BPF_ABS:
	case BPF_LD | BPF_H | BPF_ABS:
	case BPF_LD | BPF_B | BPF_ABS:
		return !is_ancillary(&insn) ||
		       load_ancillary(insn.k - SKF_AD_OFF, &(struct bpf_packet){ .mark = 0 },
				      &value);
	case BPF_LD | BPF_W | BPF_IND:
	case BPF_LD | BPF_H | BPF_IND:
	case BPF_LD | BPF_B | BPF_IND:
	case BPF_LDX | BPF_B | BPF_MSH:
	case BPF_ALU | BPF_MOD | BPF_X:
		return true;
	default:
		return insn.code == (BPF_ALU | BPF_MOD | BPF_K) && insn.k;
	}
}

// `reach` is the number of instructions after this one.
static bool is_valid(struct sock_filter insn, size_t reach, size_t input_words)
{
	bool by_constant = BPF_SRC(insn.code) == BPF_K;
	switch (insn.code) {
	case BPF_LD | BPF_W | BPF_ABS:
		return insn.k % sizeof(uint32_t) == 0 && insn.k / sizeof(uint32_t) < input_words;
	case BPF_LD | BPF_MEM:
	case BPF_LDX | BPF_MEM:
	case BPF_ST:
	case BPF_STX:
		return insn.k < BPF_MEMWORDS;
	case BPF_JMP | BPF_JA:
		return insn.k < reach;
	case BPF_LD | BPF_IMM:
	case BPF_LDX | BPF_IMM:
	case BPF_LD | BPF_W | BPF_LEN:
	case BPF_LDX | BPF_W | BPF_LEN:
	case BPF_MISC | BPF_TAX:
	case BPF_MISC | BPF_TXA:
	case BPF_ALU | BPF_NEG:
	case BPF_RET | BPF_K:
	case BPF_RET | BPF_A:
		return true;
	default:
		break;
	}
	switch (insn.code & ~BPF_X) {
	case BPF_JMP | BPF_JEQ:
	case BPF_JMP | BPF_JGT:
	case BPF_JMP | BPF_JGE:
	case BPF_JMP | BPF_JSET:
		return insn.jt < reach && insn.jf < reach;
	case BPF_ALU | BPF_DIV:
		return !by_constant || insn.k;
	case BPF_ALU | BPF_LSH:
	case BPF_ALU | BPF_RSH:
		return !by_constant || insn.k < WORD_BITS;
	case BPF_ALU | BPF_ADD:
	case BPF_ALU | BPF_SUB:
	case BPF_ALU | BPF_MUL:
	case BPF_ALU | BPF_AND:
	case BPF_ALU | BPF_OR:
	case BPF_ALU | BPF_XOR:
		return true;
	default:
		return false;
	}
}

// Jumps only go forward, so one pass finds the words that every path to an instruction has set.
static bool reads_only_what_it_wrote(const struct sock_filter *code, size_t len)
{
	uint16_t set_on_arrival[BPF_MAXINSNS];
	memset(set_on_arrival, 0xff, sizeof set_on_arrival);
	uint16_t set = 0;
	for (size_t pc = 0; pc < len; pc++) {
		struct sock_filter insn = code[pc];
		set &= set_on_arrival[pc];
		if (insn.code == BPF_ST || insn.code == BPF_STX) {
			set |= 1U << insn.k;
		} else if (insn.code == (BPF_LD | BPF_MEM) || insn.code == (BPF_LDX | BPF_MEM)) {
			if (!(set >> insn.k & 1))
				return false;
		} else if (BPF_CLASS(insn.code) == BPF_JMP) {
			bool always = BPF_OP(insn.code) == BPF_JA;
			set_on_arrival[pc + 1 + (always ? insn.k : insn.jt)] &= set;
			set_on_arrival[pc + 1 + (always ? insn.k : insn.jf)] &= set;
			set = UINT16_MAX;
		}
	}
	return true;
}

long bpf_check(const struct sock_filter *code, size_t len, size_t input_words)
{
	if (!len || len > BPF_MAXINSNS || BPF_CLASS(code[len - 1].code) != BPF_RET)
		return -EINVAL;
	for (size_t pc = 0; pc < len; pc++)
		if (!is_valid(code[pc], len - pc - 1, input_words) &&
		    (input_words != FOR_PACKETS || !is_valid_for_packets(code[pc])))
			return -EINVAL;
	return reads_only_what_it_wrote(code, len) ? 0 : -EINVAL;
}

long bpf_check_for_packets(const struct sock_filter *code, size_t len)
{
	return bpf_check(code, len, FOR_PACKETS);
}

static uint32_t compute(unsigned operation, uint32_t a, uint32_t operand)
{
	switch (operation) {
	case BPF_ADD:
		return a + operand;
	case BPF_SUB:
		return a - operand;
	case BPF_MUL:
		return a * operand;
	case BPF_DIV:
		return a / operand;
	case BPF_MOD:
		return a % operand;
	case BPF_AND:
		return a & operand;
	case BPF_OR:
		return a | operand;
	case BPF_XOR:
		return a ^ operand;
	case BPF_LSH:
		return a << operand % WORD_BITS;
	case BPF_RSH:
		return a >> operand % WORD_BITS;
	default:
		return -a;
	}
}

static uint32_t jump_distance(const struct sock_filter *insn, uint32_t a, uint32_t operand)
{
	switch (BPF_OP(insn->code)) {
	case BPF_JEQ:
		return a == operand ? insn->jt : insn->jf;
	case BPF_JGT:
		return a > operand ? insn->jt : insn->jf;
	case BPF_JGE:
		return a >= operand ? insn->jt : insn->jf;
	case BPF_JSET:
		return a & operand ? insn->jt : insn->jf;
	default:
		return insn->k;
	}
}

// Seccomp's words, or else a packet.
struct input {
	const uint32_t *words;
	size_t size; // in bytes
	const struct bpf_packet *packet;
};

static bool load_from_packet(const struct sock_filter *insn, const struct bpf_packet *packet,
			     uint32_t x, uint32_t *out)
{
	if (is_ancillary(insn))
		return load_ancillary(insn->k - SKF_AD_OFF, packet, out);
	int32_t at = (int32_t)(insn->k + (BPF_MODE(insn->code) == BPF_IND ? x : 0));
	int64_t base = at >= 0 ? 0 : at >= SKF_NET_OFF ? SKF_NET_OFF : SKF_LL_OFF;
	struct cursor bytes = !base		    ? packet->data
			      : base == SKF_NET_OFF ? packet->network
						    : packet->link;
	size_t size = BPF_SIZE(insn->code) == BPF_W ? 4 : BPF_SIZE(insn->code) == BPF_H ? 2 : 1;
	uint32_t value = 0;
	if (cur_skip(&bytes, (size_t)(at - base)) < 0 || cur_bytes(&bytes, &value, size) < 0)
		return false;
	*out = be32toh(value) >> (sizeof value - size) * 8;
	if (BPF_MODE(insn->code) == BPF_MSH)
		*out = (*out & 0xf) * 4;
	return true;
}

// False past the end of the input.
static bool load(const struct sock_filter *insn, const struct input *input, uint32_t x,
		 const uint32_t *scratch, uint32_t *out)
{
	switch (BPF_MODE(insn->code)) {
	case BPF_IMM:
		*out = insn->k;
		return true;
	case BPF_MEM:
		*out = scratch[insn->k];
		return true;
	case BPF_LEN:
		*out = (uint32_t)input->size;
		return true;
	default:
		if (input->packet)
			return load_from_packet(insn, input->packet, x, out);
		if (insn->k < input->size)
			*out = input->words[insn->k / sizeof *input->words];
		return insn->k < input->size;
	}
}

static uint32_t run(const struct sock_filter *code, const struct input *input)
{
	uint32_t a = 0;
	uint32_t x = 0;
	uint32_t scratch[BPF_MEMWORDS] = { 0 };
	for (const struct sock_filter *insn = code;; insn++) {
		uint32_t operand = BPF_SRC(insn->code) == BPF_X ? x : insn->k;
		switch (BPF_CLASS(insn->code)) {
		case BPF_LD:
		case BPF_LDX:
			if (!load(insn, input, x, scratch,
				  BPF_CLASS(insn->code) == BPF_LD ? &a : &x))
				return 0;
			break;
		case BPF_ST:
		case BPF_STX:
			scratch[insn->k] = insn->code == BPF_ST ? a : x;
			break;
		case BPF_ALU:
			if ((BPF_OP(insn->code) == BPF_DIV || BPF_OP(insn->code) == BPF_MOD) &&
			    !operand)
				return 0;
			a = compute(BPF_OP(insn->code), a, operand);
			break;
		case BPF_JMP:
			insn += jump_distance(insn, a, operand);
			break;
		case BPF_MISC:
			a = x = BPF_MISCOP(insn->code) == BPF_TAX ? a : x;
			break;
		default:
			return BPF_RVAL(insn->code) == BPF_A ? a : insn->k;
		}
	}
}

uint32_t bpf_run(const struct sock_filter *code, const uint32_t *input, size_t input_words)
{
	return run(code, &(struct input){ input, input_words * sizeof *input });
}

uint32_t bpf_run_on_packet(const struct sock_filter *code, const struct bpf_packet *packet)
{
	return run(code, &(struct input){ NULL, packet->data.left, packet });
}
