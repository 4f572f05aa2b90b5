#include "sentry/cgroup/device_program.h"

#include "base/cursor.h"

// False if there is no such operation.
static bool compute(const struct bpf_insn *insn, uint64_t *a, uint64_t b)
{
	bool is_wide = BPF_CLASS(insn->code) == BPF_ALU64;
	uint64_t mask = is_wide ? UINT64_MAX : UINT32_MAX, shift = b % (is_wide ? 64 : 32);
	switch (BPF_OP(insn->code)) {
	case BPF_MOV:
		*a = b;
		break;
	case BPF_ADD:
		*a += b;
		break;
	case BPF_SUB:
		*a -= b;
		break;
	case BPF_AND:
		*a &= b;
		break;
	case BPF_OR:
		*a |= b;
		break;
	case BPF_XOR:
		*a ^= b;
		break;
	case BPF_LSH:
		*a <<= shift;
		break;
	case BPF_RSH:
		*a = (*a & mask) >> shift;
		break;
	default:
		return false;
	}
	*a &= mask;
	return true;
}

// Whether the jump is taken, or -EINVAL.
static long compare(const struct bpf_insn *insn, uint64_t a, uint64_t b)
{
	if (BPF_CLASS(insn->code) == BPF_JMP32) {
		a = (uint32_t)a;
		b = (uint32_t)b;
	}
	switch (BPF_OP(insn->code)) {
	case BPF_JA:
		return insn->code == (BPF_JMP | BPF_JA) ? true : -EINVAL;
	case BPF_JEQ:
		return a == b;
	case BPF_JNE:
		return a != b;
	case BPF_JGT:
		return a > b;
	case BPF_JGE:
		return a >= b;
	case BPF_JLT:
		return a < b;
	case BPF_JLE:
		return a <= b;
	case BPF_JSET:
		return (a & b) != 0;
	default:
		return -EINVAL;
	}
}

// r1 starts as 0, which stands for the address of the request.
static long load(const struct bpf_insn *insn, const struct bpf_cgroup_dev_ctx *request,
		 uint64_t base, uint64_t *out)
{
	static const size_t widths[] = { [BPF_W] = 4, [BPF_H] = 2, [BPF_B] = 1, [BPF_DW] = 8 };
	struct cursor c = cursor_of(request, sizeof *request);
	uint64_t value = 0;
	TRY(cur_skip(&c, base + (uint64_t)insn->off));
	TRY(cur_bytes(&c, &value, widths[BPF_SIZE(insn->code)]));
	*out = le64toh(value);
	return 0;
}

static bool is_exit(const struct bpf_insn *insn)
{
	return insn->code == (BPF_JMP | BPF_EXIT);
}

// Gives how many instructions to skip, or -EINVAL.
static long step(const struct bpf_insn *insn, const struct bpf_cgroup_dev_ctx *request,
		 uint64_t registers[BPF_REG_10])
{
	if (insn->dst_reg >= BPF_REG_10 || insn->src_reg >= BPF_REG_10) // the frame pointer
		return -EINVAL;
	uint64_t *target = &registers[insn->dst_reg], source = registers[insn->src_reg];
	uint64_t operand = BPF_SRC(insn->code) == BPF_X ? source : (uint64_t)insn->imm;
	switch (BPF_CLASS(insn->code)) {
	case BPF_LDX:
		return BPF_MODE(insn->code) == BPF_MEM ? load(insn, request, source, target)
						       : -EINVAL;
	case BPF_ALU:
	case BPF_ALU64:
		return !insn->off && compute(insn, target, operand) ? 0 : -EINVAL;
	case BPF_JMP:
	case BPF_JMP32:
		return TRY(compare(insn, *target, operand)) ? insn->off : 0;
	default:
		return -EINVAL;
	}
}

// Each instruction is tried by itself, with every register 0.
long device_program_check(const struct bpf_insn *code, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		const struct bpf_insn *insn = &code[i];
		if (is_exit(insn))
			continue;
		TRY(step(insn, &(struct bpf_cgroup_dev_ctx){ 0 }, (uint64_t[BPF_REG_10]){ 0 }));
		size_t skipped = BPF_CLASS(insn->code) == BPF_LDX ? 0 : (size_t)insn->off;
		if (insn->off < 0 || i + 1 + skipped >= len)
			return -EINVAL;
	}
	return len ? 0 : -EINVAL;
}

bool device_program_allows(const struct bpf_insn *code, const struct bpf_cgroup_dev_ctx *request)
{
	uint64_t registers[BPF_REG_10] = { 0 };
	while (!is_exit(code)) {
		long skipped = step(code, request, registers);
		if (skipped < 0)
			return false;
		code += 1 + skipped;
	}
	return registers[BPF_REG_0] & 1;
}
