// Saving a sandbox's state as bytes, and loading it again. docs/reference/formats.md has the
// format.
//
// Theory of operation
//
// Each kind of object has one function, which lists its fields in order. When saving it writes
// them, and when loading it reads them and hands them to the ordinary constructor. So the two
// directions cannot drift apart.
//
// Objects are numbered as they are first met. The first reference to one is followed by its kind's
// name and its fields, and any later one is only the number, which keeps what was shared shared.
// An object cannot refer to one whose fields are still being listed. Such links wait for the
// kind's `finish`, which runs once every task has been listed.
//
// Trust:   a snapshot is hostile. A field is known only to fit its type; check the rest.
// Locking: every task is frozen and timers are paused, so little else runs. A field may be listed
//          under any lock, but an object or a piece (snapshot_store.h) under none after RANK_INODE.
//
// A load that fails ends the sandbox, so it need not free what it has made. A save changes nothing.
#pragma once

#include "base/account.h"
#include "base/cursor.h"
#include "base/hash.h"
#include "base/text.h"

enum { SNAPSHOT_VERSION = 3, SNAPSHOT_REASON_MAX = 1024 };

struct snapshot;

struct snapshot_kind {
	const char *name;		    // is part of the format
	const struct snapshot_kind *family; // what else it may be asked for as, such as any file
	// When loading, makes the object, and gives it with a reference. `context` is the caller's.
	long (*code)(struct snapshot *s, void **object, void *context);
	long (*finish)(struct snapshot *s, void *object); // optional
	void (*put)(void *object); // drops that reference; the family's if NULL
};

struct snapshot {
	bool loading;
	unsigned version;			  // of the format, for fields that came later
	struct account *account;		  // pays for what a load makes
	const struct snapshot_kind *const *kinds; // those with a family, and then NULL
	struct snapshot_store *store;
	struct mount_ns *first_mounts;	  // the namespace that the sandbox started with
	struct cgroup_ns *first_cgroups;  // likewise
	struct file *stdio[3];		  // when loading: those that replace the saved sandbox's
	struct tty *terminal;		  // the host's, of the command that the sandbox ends with
	bool has_command;		  // when saving: there is such a command
	char reason[SNAPSHOT_REASON_MAX]; // for the first failure

	// Its own.
	struct text written;
	struct cursor unread;
	struct snapshot_object **objects;
	size_t object_count;
	struct hash_table by_address;
	int depth;
};

// Each of these gives a negative errno, and keeps the reason for the user.
PRINTF(2, 3) MUST_USE long snapshot_refuse(struct snapshot *s, const char *format, ...);
MUST_USE long snapshot_damaged(struct snapshot *s, const char *file, int line);
#define SNAP_CHECK(s, condition) ((condition) ? 0 : snapshot_damaged(s, __FILE__, __LINE__))

// Up to 12 integer variables of any type: TRY(SNAP(s, timer->flags, timer->expires)).
#define SNAP(s, ...)                                                                              \
	SNAP_PICK_(__VA_ARGS__, SNAP_12_, SNAP_11_, SNAP_10_, SNAP_9_, SNAP_8_, SNAP_7_, SNAP_6_, \
		   SNAP_5_, SNAP_4_, SNAP_3_, SNAP_2_, SNAP_1_, )                                 \
	(s, __VA_ARGS__)

MUST_USE long snapshot_number(struct snapshot *s, int64_t *number);
// Only for data, and for structs of Linux's ABI that have no gaps.
MUST_USE long snapshot_bytes(struct snapshot *s, void *bytes, size_t len);
// The same, but a load points *bytes into the snapshot, where they stay until it ends.
MUST_USE long snapshot_span(struct snapshot *s, const void **bytes, size_t *len, size_t most);
MUST_USE long snapshot_string(struct snapshot *s, const char **string, size_t most);
// Gives `value`, or when loading what it was. It comes before each item of a list, and after them:
//     for (item = first; TRY(snapshot_flag(s, item)); item = s->loading ? NULL : next(item))
MUST_USE long snapshot_flag(struct snapshot *s, bool value);

// A reference to an object of this kind. When saving, `kind` is the very kind of *object, and when
// loading it may be the family. A load lends the object until it ends: take a reference to keep it.
MUST_USE long snapshot_object(struct snapshot *s, const struct snapshot_kind *kind, void *object,
			      void *context);
// The same, but it may be NULL.
MUST_USE long snapshot_optional(struct snapshot *s, const struct snapshot_kind *kind, void *object,
				void *context);
// Numbers an object that exists on both sides, such as the first user namespace, unless it has a
// number. Of its kind only `finish` is called.
MUST_USE long snapshot_give(struct snapshot *s, const struct snapshot_kind *kind, void *object);
bool snapshot_knows(struct snapshot *s, const struct snapshot_kind *kind, const void *object);
// The object with this index below s->object_count, or NULL if it is of another kind and family.
void *snapshot_nth(struct snapshot *s, size_t index, const struct snapshot_kind *kind);

// Calls each object's `finish`, also of those that this meets.
MUST_USE long snapshot_finish(struct snapshot *s);
// After a save, or a load that has succeeded.
void snapshot_free(struct snapshot *s);

// Defines T_kind, for a struct T that has T_put.
#define DEFINE_SNAPSHOT_KIND(T, ...)          \
	static void T##_put_any(void *object) \
	{                                     \
		T##_put(object);              \
	}                                     \
	const struct snapshot_kind T##_kind = { .name = #T, .put = T##_put_any, __VA_ARGS__ }

// base/cred_snapshot.c
extern const struct snapshot_kind user_ns_kind, cred_kind;

#define SNAP_1_(s, field)                                                    \
	({                                                                   \
		int64_t number_ = (int64_t)(field);                          \
		long coded_ = snapshot_number(s, &number_);                  \
		if ((s)->loading && !coded_) {                               \
			(field) = number_;                                   \
			coded_ = SNAP_CHECK(s, (int64_t)(field) == number_); \
		}                                                            \
		coded_;                                                      \
	})
#define SNAP_2_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_1_(s, __VA_ARGS__))
#define SNAP_3_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_2_(s, __VA_ARGS__))
#define SNAP_4_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_3_(s, __VA_ARGS__))
#define SNAP_5_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_4_(s, __VA_ARGS__))
#define SNAP_6_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_5_(s, __VA_ARGS__))
#define SNAP_7_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_6_(s, __VA_ARGS__))
#define SNAP_8_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_7_(s, __VA_ARGS__))
#define SNAP_9_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_8_(s, __VA_ARGS__))
#define SNAP_10_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_9_(s, __VA_ARGS__))
#define SNAP_11_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_10_(s, __VA_ARGS__))
#define SNAP_12_(s, field, ...) (SNAP_1_(s, field) ?: SNAP_11_(s, __VA_ARGS__))
#define SNAP_PICK_(a, b, c, d, e, f, g, h, i, j, k, l, picked, ...) picked
