#include "fs/vfs/landlock.h"

#include <stdio.h>

#include "base/unlocked.h"
#include "fs/vfs/snapshot.h"

struct rule {
	struct tree_node node;
	struct dentry *dentry; // which keeps the inode, and its name in the cache; NULL for a port
	unsigned access;
};

#define LAYER_FOR_EACH(layer, domain_)                                 \
	for (const struct ruleset *layer = ruleset_of(domain_); layer; \
	     layer = ruleset_of(layer->domain.outer))

static void reap(struct timer *timer)
{
	struct ruleset *ruleset = container_of(timer, struct ruleset, reaper);
	TREE_FOR_EACH(rule, &ruleset->rules, struct rule, node) {
		tree_remove(&ruleset->rules, &rule->node);
		dentry_putp(&rule->dentry);
		mem_free(rule);
	}
	domain_put(ruleset->domain.outer);
	mem_free(ruleset);
}

// Credentials are dropped under any lock, and dentries cannot be.
static void release(struct domain *domain)
{
	struct timer *reaper = &ruleset_of(domain)->reaper;
	if (mutex_none_held())
		reap(reaper);
	else
		timer_set(reaper, 0);
}

struct ruleset *ruleset_new(struct account *account, unsigned files, unsigned ports,
			    unsigned scopes)
{
	struct ruleset *ruleset = NEW(account, struct ruleset);
	if (!ruleset)
		return NULL;
	*ruleset = (struct ruleset){
		.domain = { .scopes = scopes, .release = release, .saved_as = &ruleset_kind },
		.account = account,
		.handled_files = files,
		.handled_ports = ports,
		.reaper.fire = reap,
		.lock = MUTEX_INIT(RANK_INODE),
	};
	ref_init(&ruleset->domain.ref);
	return ruleset;
}

static struct rule *find_rule(const struct ruleset *ruleset, uint64_t key)
{
	return ITEM_OF(tree_find(&ruleset->rules, key), struct rule, node);
}

static unsigned granted_at(const struct ruleset *layer, uint64_t key)
{
	const struct rule *rule = find_rule(layer, key);
	return rule ? rule->access : 0;
}

static long add_rule(struct ruleset *ruleset, struct dentry *dentry, uint16_t port, unsigned access)
{
	uint64_t key = dentry ? (uintptr_t)dentry->inode : port;
	struct rule *rule = find_rule(ruleset, key);
	if (!rule) {
		if (ruleset->rule_count == RULES_MAX)
			return -E2BIG;
		if (!(rule = NEW(ruleset->account, struct rule)))
			return -ENOMEM;
		rule->dentry = dentry ? dentry_get(dentry) : NULL;
		tree_insert(&ruleset->rules, &rule->node, key);
		ruleset->rule_count++;
	}
	rule->access |= access;
	return 0;
}

long ruleset_add(struct ruleset *ruleset, struct dentry *dentry, uint16_t port, unsigned access)
{
	GUARD(&ruleset->lock);
	return add_rule(ruleset, dentry, port, access);
}

static int count_layers(const struct domain *domain)
{
	int count = 0;
	LAYER_FOR_EACH(layer, domain)
		count++;
	return count;
}

long ruleset_enforce(struct account *account, struct ruleset *ruleset, struct domain *outer,
		     struct domain **out)
{
	if (count_layers(outer) == DOMAIN_LAYERS_MAX)
		return -E2BIG;
	// Moves between directories are refused unless a rule allows them.
	unsigned files = ruleset->handled_files ? ruleset->handled_files | ACCESS_REFER : 0;
	struct ruleset *layer =
		ruleset_new(account, files, ruleset->handled_ports, ruleset->domain.scopes);
	if (!layer)
		return -ENOMEM;
	OWNED(domain) domain = &layer->domain;
	domain->outer = domain_get(outer);
	GUARD(&ruleset->lock);
	TREE_FOR_EACH(rule, &ruleset->rules, struct rule, node)
		TRY(add_rule(layer, rule->dentry, (uint16_t)rule->node.key, rule->access));
	*out = MOVE(domain);
	return 0;
}

// What lies under a mount point does not count. Nor does anything above a file that has been moved
// out of its mount.
static unsigned layer_rights(const struct ruleset *layer, struct path at)
{
	unsigned rights = ACCESS_ALL & ~layer->handled_files;
	DCACHE_READ();
	if (!at.mount->root) // a pipe, a socket or a memfd, which is in no hierarchy
		return ACCESS_ALL;
	for (; at.dentry && rights != ACCESS_ALL; at.dentry = at.dentry->parent) {
		rights |= granted_at(layer, (uintptr_t)at.dentry->inode);
		while (at.dentry == at.mount->root) {
			if (!at.mount->parent)
				return rights;
			at = (struct path){ at.mount->parent, at.mount->point };
		}
	}
	return rights;
}

unsigned landlock_rights(const struct domain *domain, const struct path *path)
{
	unsigned rights = ACCESS_ALL;
	LAYER_FOR_EACH(layer, domain)
		rights &= layer_rights(layer, *path);
	return rights;
}

// mq_open and mq_unlink name no path, though they go through a mount of their own.
long landlock_check_slowly(const struct domain *domain, const struct path *path, unsigned access)
{
	bool is_a_queue =
		!READ_ONCE(path->mount->ns) && !strcmp(path->mount->fs->ops->name, "mqueue");
	return is_a_queue || !(access & ~landlock_rights(domain, path)) ? 0 : -EACCES;
}

unsigned landlock_to_make(mode_t type)
{
	switch (type & S_IFMT) {
	case S_IFDIR:
		return ACCESS_MAKE_DIR;
	case S_IFLNK:
		return ACCESS_MAKE_SYM;
	case S_IFCHR:
		return ACCESS_MAKE_CHAR;
	case S_IFBLK:
		return ACCESS_MAKE_BLOCK;
	case S_IFIFO:
		return ACCESS_MAKE_FIFO;
	case S_IFSOCK:
		return ACCESS_MAKE_SOCK;
	default:
		return ACCESS_MAKE_REG;
	}
}

static unsigned to_remove(const struct inode *inode)
{
	return inode_is_dir(inode) ? ACCESS_REMOVE_DIR : ACCESS_REMOVE_FILE;
}

// A rule on the file itself goes with it.
static bool would_gain(const struct ruleset *layer, const struct inode *moved, unsigned before,
		       unsigned after)
{
	return moved && after & ~(before | granted_at(layer, (uintptr_t)moved)) &
				(inode_is_dir(moved) ? ACCESS_ALL : ACCESS_OF_FILES);
}

// One end of a link or a rename.
struct move_end {
	const struct path *dir;
	const struct inode *leaving; // what goes from there to the other end, or NULL
	unsigned access;	     // that the directory must grant
};

static long check_move(const struct cred *cred, struct move_end from, struct move_end to)
{
	long result = 0;
	LAYER_FOR_EACH(layer, cred->domain) {
		unsigned source = layer_rights(layer, *from.dir),
			 target = layer_rights(layer, *to.dir);
		if (from.access & ~source || to.access & ~target)
			return -EACCES;
		if (from.dir->dentry != to.dir->dentry &&
		    (!(source & target & ACCESS_REFER) ||
		     would_gain(layer, from.leaving, source, target) ||
		     would_gain(layer, to.leaving, target, source)))
			result = -EXDEV;
	}
	return result;
}

// The root of a mount counts as its own directory.
static struct dentry *directory_of(const struct path *path)
{
	DCACHE_READ();
	struct dentry *parent = path->dentry == path->mount->root ? NULL : path->dentry->parent;
	return dentry_get(parent ?: path->dentry);
}

long landlock_check_link(const struct cred *cred, const struct path *target, const struct path *to)
{
	const struct inode *inode = path_inode(target);
	OWNED(dentry) dir = directory_of(target);
	return check_move(cred, (struct move_end){ &(struct path){ target->mount, dir }, inode },
			  (struct move_end){ to, NULL, landlock_to_make(inode_type(inode)) });
}

long landlock_check_rename(const struct cred *cred, const struct path *from, const struct path *to,
			   const struct rename *rename)
{
	const struct inode *moved = rename->moved, *replaced = rename->replaced;
	struct move_end source = { from, moved, to_remove(moved) };
	struct move_end target = { to, rename->flags & RENAME_EXCHANGE ? replaced : NULL,
				   landlock_to_make(inode_type(moved)) };
	target.access |= replaced ? to_remove(replaced) : 0;
	source.access |= target.leaving ? landlock_to_make(inode_type(replaced)) : 0;
	return check_move(cred, source, target);
}

long landlock_check_port(const struct cred *cred, uint16_t port, unsigned access)
{
	LAYER_FOR_EACH(layer, cred->domain)
		if (access & layer->handled_ports & ~granted_at(layer, port))
			return -EACCES;
	return 0;
}

long landlock_check_mounting(const struct cred *cred)
{
	LAYER_FOR_EACH(layer, cred->domain)
		if (layer->handled_files)
			return -EPERM;
	return 0;
}

bool landlock_shows_all(const struct cred *cred, const struct fs_context *fs)
{
	LAYER_FOR_EACH(layer, cred->domain) {
		DCACHE_READ();
		if ((ACCESS_READ_FILE | ACCESS_READ_DIR) & layer->handled_files &
		    ~granted_at(layer, (uintptr_t)path_inode(&fs->root)))
			return false;
	}
	return true;
}

static long code_ruleset(struct snapshot *s, void **object, void *context)
{
	struct ruleset *ruleset = *object ? ruleset_of(*object) : ruleset_new(s->account, 0, 0, 0);
	if (!ruleset)
		return -ENOMEM;
	*object = &ruleset->domain;
	TRY(SNAP(s, ruleset->handled_files, ruleset->handled_ports, ruleset->domain.scopes));
	TRY(snapshot_domain(s, &ruleset->domain.outer));
	return SNAP_CHECK(s, count_layers(*object) <= DOMAIN_LAYERS_MAX);
}

// A rule on what has no name any more can match nothing that is opened from now on.
static bool is_worth_saving(const struct rule *rule)
{
	DCACHE_READ();
	const struct dentry *dentry = rule->dentry;
	return !dentry || dentry->cached || !dentry->parent || dentry->inode->ops->saved_as;
}

// The rules come last, since credentials are listed before any file.
static long finish_ruleset(struct snapshot *s, void *object)
{
	struct ruleset *ruleset = ruleset_of(object);
	for (struct tree_node *node = s->loading ? NULL : tree_at_least(&ruleset->rules, 0);;
	     node = node ? tree_next(node) : NULL) {
		struct rule rule =
			node ? *container_of(node, struct rule, node) : (struct rule){ 0 };
		if (node && !is_worth_saving(&rule))
			continue;
		if (!TRY(snapshot_flag(s, node)))
			return 0;
		uint16_t port = rule.dentry ? 0 : (uint16_t)rule.node.key;
		TRY(SNAP(s, port, rule.access));
		TRY(TRY(snapshot_flag(s, rule.dentry)) ? snapshot_dentry(s, &rule.dentry) : 0);
		TRY(s->loading ? add_rule(ruleset, rule.dentry, port, rule.access & ACCESS_ALL)
			       : 0);
	}
}

const struct snapshot_kind ruleset_kind = { "landlock", &domain_kind, code_ruleset,
					    finish_ruleset };
