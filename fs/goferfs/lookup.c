// Lookups. One request walks as much of the path as lies ahead, and opens the file at its end.
#include "base/host_epoch.h"
#include "fs/goferfs/node.h"

// Every step but the last is a directory, and only the last has a symlink's target.
enum { WALK_REPLY_MAX = (GOFER_WALK_STEPS_MAX + 1) * (GOFER_ATTRS_SIZE + 4) + ABI_PATH_MAX };

struct walk_plan {
	char names[ABI_NAME_MAX + 1 + ABI_PATH_MAX];
	bool is_whole;
};

// The lookup's name and the plain components after it, with single slashes between them.
static void plan_walk(struct walk_plan *plan, const struct lookup *lookup)
{
	char *end = stpcpy(plan->names, lookup->name);
	const char *rest = lookup->rest && lookup->parent ? lookup->rest : "";
	for (int steps = 1;; steps++) {
		rest += strspn(rest, "/");
		size_t len = strcspn(rest, "/");
		plan->is_whole = len == 0;
		if ((len <= 2 && strncmp(rest, "..", len) == 0) || len > ABI_NAME_MAX ||
		    steps == GOFER_WALK_STEPS_MAX ||
		    (size_t)(end - plan->names) + len + 2 > sizeof plan->names)
			return;
		*end++ = '/';
		end = mempcpy(end, rest, len);
		*end = 0;
		rest += len;
	}
}

static bool opens_for_reading(const struct lookup *lookup)
{
	return lookup->open_flags != -1 &&
	       !(lookup->open_flags & (O_ACCMODE | O_PATH | O_DIRECTORY));
}

// The gofer sends a descriptor only for the last step.
static void keep_descriptor(struct inode *inode, struct gofer_reply *reply)
{
	if (!reply->body.left && reply->fd.raw >= 0 && inode_type(inode) == S_IFREG)
		node_keep_reader(node_of(inode), hostfd_move(&reply->fd));
}

// Puts the steps after the first into the dentry cache, where the walk will find them.
static void prime_rest(const struct lookup *lookup, struct inode *first, char *names,
		       struct gofer_reply *reply, uint64_t ticket)
{
	OWNED(dentry) at = dentry_prime(lookup->parent, lookup->name, first, lookup);
	while (at && at->inode && names && reply->body.left) {
		struct gofer_step step;
		struct sighting seen = { node_of(at->inode), strsep(&names, "/"), &step, ticket };
		if (gofer_parse_step(&reply->body, &step) < 0 ||
		    (step.error && step.error != -ENOENT))
			return;
		OWNED(inode) inode = NULL;
		if (!step.error && node_get(goferfs_of(seen.dir), &seen, &inode) < 0)
			return;
		if (inode)
			keep_descriptor(inode, reply);
		OWNED(dentry) above = at;
		at = dentry_prime(above, seen.name, inode, lookup);
	}
}

static long walk(struct node *dir, const struct lookup *lookup, struct inode **out)
{
	struct goferfs *fs = goferfs_of(dir);
	struct walk_plan plan;
	plan_walk(&plan, lookup);
	struct gofer_request request = {
		.op = GOFER_WALK,
		.other = plan.names,
		.flags = plan.is_whole && opens_for_reading(lookup) ? GOFER_WALK_OPEN : 0,
	};
	uint8_t buffer[WALK_REPLY_MAX];
	GOFER_REPLY(reply, buffer, sizeof buffer);
	uint64_t ticket = lookup_serial();
	struct gofer_step step;
	long result = directory_call(dir, NULL, &request, &reply);
	if (result >= 0)
		result = gofer_parse_step(&reply.body, &step) ?: step.error;
	if (result < 0 || !node_is(dir, &step.attrs))
		directory_unfollow(dir);
	TRY(result);
	node_update(dir, &step.attrs, ticket);
	TRY(gofer_parse_step(&reply.body, &step));
	TRY(step.error);
	char *names = plan.names;
	struct sighting seen = { dir, strsep(&names, "/"), &step, ticket, .dir_is_locked = true };
	TRY(node_get(fs, &seen, out));
	if (reply.body.left)
		prime_rest(lookup, *out, names, &reply, ticket);
	else
		keep_descriptor(*out, &reply);
	return 0;
}

long goferfs_lookup(struct inode *inode, const struct lookup *lookup, struct inode **out)
{
	struct node *dir = node_of(inode);
	if (directory_lacks(dir, lookup->name))
		return -ENOENT;
	if (directory_confirms(dir, lookup)) {
		if (!lookup->cached)
			return -ENOENT;
		*out = inode_get(lookup->cached);
		return 0;
	}
	long result = walk(dir, lookup, out);
	if (result < 0 && result != -ENOENT)
		return result;
	// A name that comes or goes on a volume is a common way to give word.
	if (inode->is_volatile && lookup->is_cached && lookup->cached != (result ? NULL : *out))
		host_epoch_end();
	directory_count_answer(dir, lookup, result == 0);
	return result;
}
