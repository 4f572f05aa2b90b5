// Lookups. One request walks as much of the path as lies ahead, and opens the file at its end.
// In a scan, one takes the next names of the directory instead.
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

// Takes what a reply says first, which is of the directory that was asked.
static void take_directory(struct node *dir, const struct gofer_attrs *attrs, uint64_t ticket)
{
	if (!node_is(dir, attrs))
		directory_unfollow(dir);
	node_update(dir, attrs, ticket);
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
	UNZEROED uint8_t buffer[WALK_REPLY_MAX];
	GOFER_REPLY(reply, buffer, sizeof buffer);
	uint64_t ticket = lookup_serial();
	struct gofer_step step;
	long result = directory_call(dir, NULL, &request, &reply);
	if (result >= 0)
		result = gofer_parse_step(&reply.body, &step) ?: step.error;
	if (result < 0)
		directory_unfollow(dir);
	TRY(result);
	take_directory(dir, &step.attrs, ticket);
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

// The reply's descriptors in turn. *taken counts them.
static hostfd next_descriptor(struct gofer_reply *reply, size_t *taken)
{
	size_t nth = (*taken)++;
	if (nth > reply->spares.count)
		return HOSTFD_NONE;
	return hostfd_move(nth ? &reply->spares.fds[nth - 1] : &reply->fd);
}

// Gives the first name's node if it has one. With a lookup, whose directory is locked, the others
// go into the dentry cache. Without, only the nodes that exist already are the better for it.
static long walk_each(struct node *dir, const struct text *names, enum scan_kind kind,
		      const struct lookup *lookup, struct inode **out)
{
	struct goferfs *fs = goferfs_of(dir);
	SCRATCH void *buffer = mem_alloc_raw(fs->fs.account, GOFER_DATA_MAX);
	if (!buffer)
		return -ENOMEM;
	GOFER_REPLY(reply, buffer, GOFER_DATA_MAX);
	struct gofer_request request = { GOFER_WALK_EACH,
					 .flags = kind == SCAN_OPENS ? GOFER_WALK_OPEN : 0,
					 .data = cursor_of(names->data, names->len) };
	uint64_t ticket = lookup_serial();
	TRY(directory_call(dir, NULL, &request, &reply));
	struct gofer_step step;
	TRY(gofer_parse_attrs(&reply.body, &step.attrs));
	take_directory(dir, &step.attrs, ticket);
	OWNED(inode) first = NULL;
	struct sighting seen = { dir, NULL, &step, ticket, .dir_is_locked = lookup };
	uint8_t has_descriptor;
	for (size_t descriptors = 0; gofer_parse_name(&request.data, &seen.name) == 0 &&
				     gofer_parse_step(&reply.body, &step) == 0 &&
				     cur_u8(&reply.body, &has_descriptor) == 0;) {
		OWNED_FD fd = has_descriptor ? next_descriptor(&reply, &descriptors) : HOSTFD_NONE;
		OWNED(inode) inode = NULL;
		if (step.error || node_get(fs, &seen, &inode) < 0)
			continue;
		if (fd.raw >= 0 && inode_type(inode) == S_IFREG)
			node_keep_reader(node_of(inode), hostfd_move(&fd));
		if (seen.name == names->data) {
			first = MOVE(inode);
		} else if (lookup) {
			// The guest's changes to other directories are no reason to doubt these.
			struct lookup since = { .serial = lookup->serial,
						.changes = fs->fs.changes };
			OWNED(dentry)
			primed = dentry_prime(lookup->parent, seen.name, inode, &since);
		}
	}
	*out = MOVE(first);
	return 0;
}

void node_open_ahead(struct node *node)
{
	char name[ABI_NAME_MAX + 1];
	OWNED(inode) dir = node_parent(node, name);
	OWNED(inode) same = NULL;
	TEXT(names, node->inode.fs->account);
	if (dir && scan_plan(node_of(dir), name, SCAN_OPENS, false, &names))
		IGNORE(walk_each(node_of(dir), &names, SCAN_OPENS, NULL, &same));
}

// A batch that does not find the name leaves it to a walk to say why.
static long ask(struct node *dir, const struct lookup *lookup, struct inode **out)
{
	enum scan_kind kind = opens_for_reading(lookup) ? SCAN_OPENS : SCAN_ATTRS;
	TEXT(names, dir->inode.fs->account);
	*out = NULL;
	if (lookup->parent && !*lookup->rest && scan_plan(dir, lookup->name, kind, true, &names) &&
	    walk_each(dir, &names, kind, lookup, out) == 0 && *out)
		return 0;
	long result = walk(dir, lookup, out);
	if (result == -ENOENT || (result == 0 && !*lookup->rest && !names.len))
		directory_note_answer(dir, result == 0);
	return result;
}

long goferfs_lookup(struct inode *inode, const struct lookup *lookup, struct inode **out)
{
	struct node *dir = node_of(inode);
	if (directory_confirms(dir, lookup)) {
		if (!lookup->cached)
			return -ENOENT;
		*out = inode_get(lookup->cached);
		return 0;
	}
	struct inode *found = NULL;
	bool is_missing = directory_lacks(dir, lookup) ||
			  (directory_prepare(dir, lookup) && directory_lacks(dir, lookup));
	long result = is_missing ? -ENOENT : ask(dir, lookup, &found);
	if (result < 0 && result != -ENOENT)
		return result;
	// A name that comes or goes on a volume is a common way to give word.
	if (inode->is_volatile && lookup->is_cached && lookup->cached != found)
		host_epoch_end();
	if (found)
		*out = found;
	return result;
}
