// Linux's native asynchronous I/O.
#pragma once

struct mm;

// The most events that all contexts together may ask for: fs.aio-max-nr.
#define AIO_EVENTS_MAX 65536

// Ends the contexts of an address space that is being freed.
void aio_release(const struct mm *mm);
