#include "sentry/boot/handlers.h"

#include "sentry/syscall/handlers.h"
#include "sentry/syscall/table.h"

// Each kind's type is a 64-bit word or the low half of one.
#define ARGUMENT(index, kind)        \
	, ((union {                  \
		  uint64_t word;     \
		  kind_##kind value; \
	  }){ arguments[index] })    \
		  .value
#define SYSCALL(nr, name, support, ...)                                     \
	static long serve_##name(struct task *t, const uint64_t *arguments) \
	{                                                                   \
		return sys_##name(t EACH_KIND(ARGUMENT, __VA_ARGS__));      \
	}
#include "sentry/syscalls.def"
#undef SYSCALL

syscall_handler *const syscall_handlers[SYSCALLS_MAX] = {
#define SYSCALL(nr, name, ...) [nr] = serve_##name,
#include "sentry/syscalls.def"
#undef SYSCALL
};
