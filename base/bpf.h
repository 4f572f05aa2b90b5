// Classic BPF, in the dialects of seccomp and of socket filters.
//
// Trust: the program is the guest's. Once checked, it ends within its length, and reads only its
//        input and the scratch words that it has written.
#pragma once

#include <linux/filter.h>

#include "base/cursor.h"

// 0 or -EINVAL. The input is `input_words` 32-bit words.
MUST_USE long bpf_check(const struct sock_filter *code, size_t len, size_t input_words);
// Gives 0 if it reads past an input that is shorter than the one it was checked for.
uint32_t bpf_run(const struct sock_filter *code, const uint32_t *input, size_t input_words);

struct bpf_packet {
	struct cursor data;
	struct cursor network, link;			    // for SKF_NET_OFF and SKF_LL_OFF
	uint32_t protocol, type, device, device_type, mark; // for SKF_AD_OFF
};
MUST_USE long bpf_check_for_packets(const struct sock_filter *code, size_t len);
// Gives 0 if it reads past the packet.
uint32_t bpf_run_on_packet(const struct sock_filter *code, const struct bpf_packet *packet);
