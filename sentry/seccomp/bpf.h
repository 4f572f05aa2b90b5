// Classic BPF, in the dialect that seccomp takes.
//
// Trust: the program is the guest's. Once checked, it ends within its length, and reads only its
//        input and the scratch words that it has written.
#pragma once

#include <linux/filter.h>

#include "base/compiler.h"

// 0 or -EINVAL. The input is `input_words` 32-bit words.
MUST_USE long bpf_check(const struct sock_filter *code, size_t len, size_t input_words);
// Gives 0 if it reads past an input that is shorter than the one it was checked for.
uint32_t bpf_run(const struct sock_filter *code, const uint32_t *input, size_t input_words);
