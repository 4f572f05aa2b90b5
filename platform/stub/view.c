// The stub's side of the name view. Nothing is published in it yet, so each call crosses.

#include "platform/stub/stub.h"

long view_status(struct stub_thread *t, uint64_t view, uint64_t out)
{
	return CROSS;
}

long view_read(struct stub_thread *t, uint64_t view, uint64_t address, uint64_t len,
	       uint64_t position)
{
	return CROSS;
}

long view_size(struct stub_thread *t, uint64_t view)
{
	return CROSS;
}
