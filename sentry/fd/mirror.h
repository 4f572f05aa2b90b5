// A descriptor table's mirror in the memory that a stub shares. platform/stub/published.h has the
// protocol, and sentry/published/descriptors.c decides what is offered.
//
// Whatever reaches a slot first looks at its word, so it sees a close or an open by the stub as
// soon as that has returned. Only the release of a closed file is late, until the mirror is
// settled. So the right to close is given only where nothing else can tell.
//
// Trust:   a word is read once, and is believed only within the rights that were given. Nothing
//          here waits for a stub, or tries again after it has interfered.
// Locking: the table's lock covers the mirror. settle_lock comes before it, and is held while files
//          are released or adopted for the stub, and while users leave.
#pragma once

#include <sys/resource.h>

#include "sentry/fd/delegation.h"

struct fdtable;
struct mirror;

// A task whose stub uses the mirror.
struct mirror_user {
	struct list_node node;
	atomic_bool is_allowed; // to join; whoever clears it must then stop the mirror, or leave
	// Its process's RLIMIT_NOFILE. Whoever changes that must then stop the mirror.
	const struct rlimit *limit;
	// Opens what its stub says that it has opened. It may be called on any thread.
	long (*open)(struct mirror_user *user, uint64_t view, int flags, off_t position,
		     struct file **out);
};

// Starts the mirror too, if it is off. False if it is in use in another process.
bool mirror_join(struct fdtable *table, struct published *shared, struct mirror_user *user);
// The last user's leaving stops it.
void mirror_leave(struct mirror *mirror, struct mirror_user *user);
// Takes everything back, and believes nothing more until a user joins, or joins again.
void mirror_stop(struct mirror *mirror);
bool mirror_is_on(const struct mirror *mirror);
struct mirror *mirror_get(struct mirror *mirror);
void mirror_put(struct mirror *mirror);
DEFINE_OWNED(mirror)

// At each of a user's crossings: releases the files that the stub has closed, drops what it has
// read from sockets, and replays the outbox. It is quick if there is nothing to do.
void mirror_settle(struct mirror *mirror);
// Set meanwhile. The thread may be another process's, so a file's release must not wait for a peer.
extern _Thread_local bool mirror_is_settling;
// The same as settling, and adopts the files that it has opened. For anyone.
void mirror_quiesce(struct mirror *mirror);
void mirrors_quiesce_all(void);

enum offer_kind { OFFER_RIGHTS, OFFER_STATUS, OFFER_DATA }; // each includes those before it

// An offer has two steps, and in between the caller finds out what to grant, with no lock held.
struct offer {
	struct file *file; // a reference
	int fd;
	struct delegation *delegation;
	enum offer_kind kind; // as much of what was asked as the file allows
	uint64_t version;
	bool is_new;
	int64_t size; // if the version has HAS_STATUS
	struct readahead readahead;
	int window; // reserved for the caller, or -1
};
// False if there is nothing to find out.
bool mirror_offer_begin(struct mirror *mirror, int fd, enum offer_kind kind, struct offer *out);
// `view` is used if the offer is_new.
void mirror_offer_end(struct mirror *mirror, struct offer *offer, const struct grant *grant,
		      uint64_t view);
// Names the entry in the name view, if the descriptor is still that file's.
void mirror_set_view(struct mirror *mirror, int fd, const struct file *file, uint64_t view);
// A descriptor that was opened, or whose rights were recalled, since it was last offered. Or -1.
int mirror_take_recalled(struct mirror *mirror, bool *is_stream);
// Adds one to those, which the guest has been told has data. `mirror` may be NULL.
void mirror_note_readable(struct mirror *mirror, int fd);
// For those that are a pipe, a socket or an epoll instance, an offer is one step.
void mirror_offer_stream(struct mirror *mirror, int fd);

// The rest are for fdtable.c, and take NULL too.

// Brings the slot up to date. True if it is empty because the stub has opened that number.
bool mirror_update_locked(struct mirror *mirror, int fd);
// The same, and makes the file's position and flags the Sentry's. If it gives true, the file is
// ready for use only after the next, which drops the lock for a while.
bool mirror_recall_locked(struct mirror *mirror, int fd);
void mirror_catch_up_locked(struct mirror *mirror, int fd);
// Empties the slots that the stub has closed. A task that has slept, or that does not use the
// mirror, has not settled those.
void mirror_update_closed_locked(struct mirror *mirror);
// Before a slot is changed, and after.
void mirror_withdraw_locked(struct mirror *mirror, int fd);
void mirror_publish_locked(struct mirror *mirror, int fd);
void mirror_set_close_on_exec_locked(struct mirror *mirror, int fd);
// Takes the number of an empty slot from the stub. False if the stub has it.
bool mirror_reserve_locked(struct mirror *mirror, int fd);
// After the table has grown.
void mirror_grow_locked(struct mirror *mirror);
