#include "sentry/seccomp/bpf.h"

#include <string.h>

enum { WORD_BITS = 32 };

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
		if (!is_valid(code[pc], len - pc - 1, input_words))
			return -EINVAL;
	return reads_only_what_it_wrote(code, len) ? 0 : -EINVAL;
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

static uint32_t load(const struct sock_filter *insn, const uint32_t *input, size_t input_words,
		     const uint32_t *scratch)
{
	switch (BPF_MODE(insn->code)) {
	case BPF_ABS:
		return input[insn->k / sizeof *input];
	case BPF_MEM:
		return scratch[insn->k];
	case BPF_LEN:
		return (uint32_t)(input_words * sizeof *input);
	default:
		return insn->k;
	}
}

uint32_t bpf_run(const struct sock_filter *code, const uint32_t *input, size_t input_words)
{
	uint32_t a = 0;
	uint32_t x = 0;
	uint32_t scratch[BPF_MEMWORDS] = { 0 };
	for (const struct sock_filter *insn = code;; insn++) {
		uint32_t operand = BPF_SRC(insn->code) == BPF_X ? x : insn->k;
		switch (BPF_CLASS(insn->code)) {
		case BPF_LD:
			if (BPF_MODE(insn->code) == BPF_ABS &&
			    insn->k / sizeof *input >= input_words)
				return 0;
			a = load(insn, input, input_words, scratch);
			break;
		case BPF_LDX:
			x = load(insn, input, input_words, scratch);
			break;
		case BPF_ST:
		case BPF_STX:
			scratch[insn->k] = insn->code == BPF_ST ? a : x;
			break;
		case BPF_ALU:
			if (BPF_OP(insn->code) == BPF_DIV && !operand)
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
