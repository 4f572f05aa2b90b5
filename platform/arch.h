// The CPU, under names that hold for any. Code outside platform/ and sentry/arch/ includes this
// file and names no register. A port supplies these headers, and a folder in sentry/arch/.
#pragma once

#include "platform/x86_64/cpu.h"
#include "platform/x86_64/fpu.h"
#include "platform/x86_64/regs.h"
#include "platform/x86_64/sigframe.h"
#include "platform/x86_64/trampoline.h"
