// The input is a struct seccomp_data, which also serves as a packet, and then a guest's filter to
// run on it.
#include "base/bpf.h"

#include <linux/seccomp.h>

#include "tests/fuzz/parsers/input.h"

enum { WORDS = sizeof(struct seccomp_data) / sizeof(uint32_t) };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	struct cursor input = cursor_of(data, size);
	uint32_t call[WORDS];
	take_into(&input, call, sizeof call);
	size_t len = input.left / sizeof(struct sock_filter);
	SCRATCH struct sock_filter *code = copy_of(take_up_to(&input, len * sizeof *code));
	struct cursor frame = cursor_of(call, sizeof call);
	if (bpf_check_for_packets(code, len) == 0)
		bpf_run_on_packet(code, &(struct bpf_packet){ frame, frame });
	if (bpf_check(code, len, WORDS) < 0)
		return 0;
	uint32_t verdict = bpf_run(code, call, WORDS);
	// With only the number and the architecture, it decides alike or not at all.
	SCRATCH uint32_t *head = copy_of(cursor_of(call, 2 * sizeof *call));
	uint32_t early = bpf_run(code, head, 2);
	bool asks_length = false;
	for (size_t pc = 0; pc < len; pc++)
		asks_length |=
			BPF_CLASS(code[pc].code) <= BPF_LDX && BPF_MODE(code[pc].code) == BPF_LEN;
	REQUIRE(asks_length || !early || early == verdict);
	return 0;
}
