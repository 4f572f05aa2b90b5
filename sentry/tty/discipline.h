// The line discipline: editing, echo, signal keys and flow control for input, and translation for
// output. It knows nothing of files, tasks or locks.
#pragma once

#include <asm/termbits.h>

#include "base/iobuf.h"
#include "base/snapshot.h"

enum {
	LINE_LENGTH_MAX = 4095, // without its end; more is dropped
	INPUT_SIZE = 16 << 10,
	OUTPUT_SIZE = 32 << 10,
};

// Positions only grow, and index their rings modulo the size.
struct discipline {
	struct termios2 modes;
	uint8_t status; // TIOCPKT_ bits that the master has not heard of

	// What has been typed: [read_at, line_at) is whole lines, and [line_at, typed_at) the next.
	size_t read_at, line_at, typed_at;
	bool quoting, erasing;
	uint8_t input[INPUT_SIZE];
	uint8_t ends_line[INPUT_SIZE / 8];

	// What is to be shown. While stopped, nothing from `stopped_at` on may be taken.
	size_t shown_at, stopped_at, written_at;
	bool stopped, suspended; // the latter by tcflow, which no key undoes
	unsigned column, line_column;
	uint8_t output[OUTPUT_SIZE];
};

// The keyboard's side. discipline_type needs room, and gives the signal that the key asks for, or
// 0.
bool discipline_can_type(const struct discipline *d);
int discipline_type(struct discipline *d, uint8_t key);
size_t discipline_showable(const struct discipline *d);
MUST_USE long discipline_show(struct discipline *d, struct iobuf *buf);
void discipline_discard_shown(struct discipline *d);

// The program's side. These give -EAGAIN if they can do nothing.
MUST_USE long discipline_read(struct discipline *d, struct iobuf *buf);
MUST_USE long discipline_write(struct discipline *d, struct iobuf *buf);
// As poll and FIONREAD see it.
bool discipline_can_read(const struct discipline *d);
bool discipline_can_write(const struct discipline *d);
size_t discipline_readable(const struct discipline *d);

void discipline_set_modes(struct discipline *d, const struct termios2 *modes);
void discipline_flush_input(struct discipline *d);
void discipline_flush_output(struct discipline *d);
// tcflow. -EINVAL for an unknown action.
MUST_USE long discipline_flow(struct discipline *d, unsigned action);

MUST_USE long discipline_snapshot(struct snapshot *s, struct discipline *d);
