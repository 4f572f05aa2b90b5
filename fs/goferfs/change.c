// Changes to names. Every step of ours that can fail comes before the request, since a change on
// the host cannot be undone.
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "fs/goferfs/node.h"

long goferfs_create(struct inode *inode, const char *name, const struct new_inode *spec,
		    struct inode **out)
{
	struct node *dir = node_of(inode);
	struct goferfs *fs = goferfs_of(dir);
	struct gofer_step step = { .target = S_ISLNK(spec->mode) ? spec->target : "" };
	struct gofer_request request = { .op = GOFER_CREATE,
					 .flags = name ? 0 : GOFER_CREATE_NAMELESS,
					 .mode = spec->mode,
					 .uid = spec->uid,
					 .gid = spec->gid,
					 .number = spec->rdev,
					 .data = cursor_of(step.target, strlen(step.target)) };
	uint8_t buffer[GOFER_ATTRS_SIZE];
	GOFER_REPLY(reply, buffer, sizeof buffer);
	if (directory_note_use(dir, USE_CREATION))
		directory_follow(dir);
	bool is_opened = S_ISREG(spec->mode) && spec->open_flags != -1;
	bool is_written = is_opened && spec->open_flags & O_ACCMODE;
	if (!is_written)
		request.flags |= GOFER_CREATE_READ_ONLY;
	if (is_written && spec->open_flags & O_EXCL)
		request.flags |= GOFER_CREATE_EXCLUSIVE;
	// A new file is often read soon after, and a second descriptor now costs a quarter of a
	// request later.
	if (name && is_written && !fs->cached && node_is_followed(dir))
		request.flags |= GOFER_CREATE_READER;
	uint64_t ticket = lookup_serial();
	long result = directory_call(dir, name, &request, &reply);
	if (name)
		directory_changed(dir, name, NULL, ticket);
	TRY(result);
	TRY(gofer_parse_attrs(&reply.body, &step.attrs));
	struct sighting seen = { dir, name, &step, ticket, .dir_is_locked = true };
	TRY(node_get(fs, &seen, out));
	if (inode_is_dir(*out))
		misses_learn(node_of(*out), NULL, ticket);
	node_of(*out)->is_made = true;
	if (reply.fd.raw >= 0 && is_opened)
		(is_written ? node_keep_writer : node_keep_reader)(node_of(*out),
								   hostfd_move(&reply.fd));
	if (reply.spares.count)
		node_keep_reader(node_of(*out), hostfd_move(reply.spares.fds));
	return 0;
}

long goferfs_link(struct inode *inode, const char *name, struct inode *target)
{
	struct node *dir = node_of(inode), *node = node_of(target);
	OWNED(place) place = place_new(goferfs_of(dir), dir, name);
	if (!place)
		return -ENOMEM;
	GUARD(&node->busy);
	PASSAGE(passage);
	TRY(gate_enter(goferfs_of(dir), false, &passage));
	char path[GOFER_PATH_MAX];
	struct gofer_request request = { .op = GOFER_LINK };
	TRY(node_path(dir, name, path, &request.other, &request.other_handle));
	uint8_t buffer[GOFER_ATTRS_SIZE];
	GOFER_REPLY(reply, buffer, sizeof buffer);
	long result = node_call_locked(node, &request, &reply);
	if (result == 0 || result == -EEXIST)
		directory_changed(dir, name, NULL, 0);
	TRY(result);
	node_linked(node, MOVE(place));
	struct gofer_attrs attrs;
	TRY(gofer_parse_attrs(&reply.body, &attrs));
	node_update(node, &attrs, lookup_serial());
	return 0;
}

// The name may have been given to another file since we saw it. That matters only if someone would
// be told of the wrong file's removal, or if the right to remove it came from its owner.
static bool victim_matters(struct node *dir, struct node *victim)
{
	const struct inode *inode = &victim->inode;
	return !goferfs_of(dir)->exclusive &&
	       (inode_type(inode) != S_IFREG || inode->ref.count > 1 || inode->watches ||
		READ_ONCE(victim->open_count) || READ_ONCE(dir->inode.attr.mode) & S_ISVTX);
}

// A bit for the size and for the name of each. Two that share a bit only make a file look removed.
enum { REMOVAL_BITS = 1 << 20 };
static _Atomic uint8_t removed_sizes[REMOVAL_BITS / 8], removed_names[REMOVAL_BITS / 8];
static _Atomic long removal_count;

static uint64_t removal_key(const char *name)
{
	return hash_bytes(name, strlen(name), 0);
}

static void bit_set(_Atomic uint8_t *bits, uint64_t key)
{
	bits[key % REMOVAL_BITS / 8] |= (uint8_t)(1 << key % 8);
}

static bool bit_is_set(const _Atomic uint8_t *bits, uint64_t key)
{
	return bits[key % REMOVAL_BITS / 8] & 1 << key % 8;
}

bool goferfs_may_have_removed(const char *name, int64_t size)
{
	return bit_is_set(removed_sizes, (uint64_t)size) ||
	       bit_is_set(removed_names, removal_key(name));
}

long goferfs_removal_count(void)
{
	return removal_count;
}

static void count_removal(struct inode *victim, const char *name)
{
	if (inode_is_dir(victim) || node_of(victim)->is_made)
		return;
	removal_count++;
	bit_set(removed_sizes, (uint64_t)READ_ONCE(victim->attr.size));
	bit_set(removed_names, removal_key(name));
}

long goferfs_remove(struct inode *inode, const char *name, struct inode *victim)
{
	struct node *dir = node_of(inode);
	struct gofer_request request = { .op = GOFER_REMOVE,
					 .flags = inode_is_dir(victim) ? AT_REMOVEDIR : 0 };
	request.ino = victim_matters(dir, node_of(victim)) ? victim->attr.ino : 0;
	GUARD(&node_of(victim)->busy);
	uint64_t ticket = lookup_serial();
	TRY(directory_call(dir, name, &request, NULL));
	count_removal(victim, name);
	node_unlinked(node_of(victim), dir, name);
	directory_changed(dir, NULL, name, ticket);
	return 0;
}

static long rename_on_host(const struct rename *rename)
{
	struct goferfs *fs = goferfs_of(node_of(rename->moved));
	char old_path[GOFER_PATH_MAX], new_path[GOFER_PATH_MAX];
	struct gofer_request request = { GOFER_RENAME, fs->export, rename->flags };
	TRY(node_path(node_of(rename->old_dir), rename->old_name, old_path, &request.path,
		      &request.handle));
	TRY(node_path(node_of(rename->new_dir), rename->new_name, new_path, &request.other,
		      &request.other_handle));
	return after_host(fs, gofer_call(fs->client, &request, NULL));
}

static long rename_locked(const struct rename *rename)
{
	struct node *old_dir = node_of(rename->old_dir), *new_dir = node_of(rename->new_dir);
	struct goferfs *fs = goferfs_of(old_dir);
	bool exchange = rename->flags & RENAME_EXCHANGE;
	OWNED(place) there = place_new(fs, new_dir, rename->new_name);
	OWNED(place) here = exchange ? place_new(fs, old_dir, rename->old_name) : NULL;
	if (!there || (exchange && !here))
		return -ENOMEM;
	PASSAGE(passage);
	TRY(gate_enter(fs,
		       inode_is_dir(rename->moved) || (exchange && inode_is_dir(rename->replaced)),
		       &passage));
	TRY(rename_on_host(rename));
	if (exchange) {
		node_moved(node_of(rename->replaced), new_dir, rename->new_name, MOVE(here));
	} else if (rename->replaced) {
		count_removal(rename->replaced, rename->new_name);
		node_unlinked(node_of(rename->replaced), new_dir, rename->new_name);
	}
	node_moved(node_of(rename->moved), old_dir, rename->old_name, MOVE(there));
	directory_changed(old_dir, NULL, NULL, 0);
	directory_changed(new_dir, rename->new_name, NULL, 0);
	return 0;
}

// Two nodes are locked in the order of their addresses.
long goferfs_rename(const struct rename *rename)
{
	struct node *first = node_of(rename->moved);
	if (!rename->replaced || rename->replaced == rename->moved) {
		GUARD(&first->busy);
		return rename_locked(rename);
	}
	struct node *second = node_of(rename->replaced);
	GUARD(&MIN(first, second)->busy);
	GUARD(&MAX(first, second)->busy);
	return rename_locked(rename);
}
