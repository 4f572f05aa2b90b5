// Pipes and FIFOs.
#pragma once

#include "fs/vfs/file.h"

// Once a user's pipes could hold this many pages, new ones are small and none may grow.
#define PIPE_USER_PAGES_SOFT 16384
// fs.pipe-max-size: the most that F_SETPIPE_SZ grants without CAP_SYS_RESOURCE.
extern _Atomic unsigned pipe_max_size;

// `flags` are O_NONBLOCK and O_DIRECT.
MUST_USE long pipe_new(struct account *account, struct cred *cred, int flags, struct file **reader,
		       struct file **writer);
// The open operation of every S_IFIFO inode. It may sleep until the other end is opened.
MUST_USE long fifo_open(struct file *file);

bool file_is_pipe(const struct file *file);

// For splice and its kind, which cannot hold a pipe's lock around another file's operation. A
// claim keeps everyone else from reading, or from writing, until it is dropped. Do not wait for a
// guest while holding one.
struct pipe_claim {
	struct pipe *pipe; // NULL if nothing was claimed
	bool to_write;
};
// Gives the bytes that are there, 0 at the end of the stream, or -EAGAIN.
MUST_USE long pipe_claim_data(struct file *file, struct pipe_claim *out);
// Gives the bytes that will fit, -EAGAIN or -EPIPE.
MUST_USE long pipe_claim_room(struct file *file, size_t wanted, struct pipe_claim *out);
void pipe_claim_drop(struct pipe_claim *claim);
#define PIPE_CLAIM(name) CLEANUP(pipe_claim_drop) struct pipe_claim name = { NULL, false }

// Copies as much as there is, and as `buf` takes. Gives the count.
size_t pipe_peek(struct pipe_claim *data, struct iobuf *buf);
// None of these may go beyond what the claims gave.
void pipe_consume(struct pipe_claim *data, size_t len);
// The first byte lies at `offset` in its page, and the claim must cover that too.
void pipe_fill(struct pipe_claim *room, const char *bytes, size_t len, size_t offset);
// Fills `room` with `bytes`, which were peeked from `data`, in pages like those that they came
// from. Gives how many found a page.
size_t pipe_pass(struct pipe_claim *data, struct pipe_claim *room, const char *bytes, size_t len,
		 bool leaves_data);

extern const struct snapshot_kind pipe_end_kind;
