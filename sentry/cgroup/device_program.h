// eBPF, in the dialect that device rules need: arithmetic, forward jumps, and loads of the request.
// There are no maps, calls or stores, so no register ever holds an address.
//
// Trust: the program is the guest's. Once checked, it ends within its length.
#pragma once

#include <linux/bpf.h>

#include "base/compiler.h"

// 0, or -EINVAL.
MUST_USE long device_program_check(const struct bpf_insn *code, size_t len);
// A load from outside the request denies it.
bool device_program_allows(const struct bpf_insn *code, const struct bpf_cgroup_dev_ctx *request);
