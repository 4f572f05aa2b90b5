// Locking: maps_lock orders the writers of id maps. Readers need no lock.
#include "sentry/namespace/user.h"

#include <stdlib.h>
#include <string.h>

#include "fs/vfs/mount.h"

static struct mutex maps_lock = MUTEX_INIT(RANK_LEAF);

struct cred *cred_in_user_ns(struct account *account, const struct cred *cred, struct user_ns *ns)
{
	struct cred model = cred_model(cred);
	model.user_ns = ns;
	model.effective = model.permitted = model.bounding = CAP_ALL;
	model.inheritable = model.ambient = model.securebits = 0;
	return cred_copy(account, &model);
}

long cred_in_new_user_ns(struct task *t, struct cred **out)
{
	struct user_ns *parent = t->cred->user_ns;
	if (parent->level > USER_NS_DEPTH_MAX)
		return -ENOSPC;
	if (fs_context_is_chrooted(t->fs, t->ns->mount) ||
	    id_to_inside(&parent->uids, t->cred->euid) == ID_NONE ||
	    id_to_inside(&parent->gids, t->cred->egid) == ID_NONE)
		return -EPERM;
	OWNED(user_ns) ns = NEW(t->account, struct user_ns);
	if (!ns)
		return -ENOMEM;
	ref_init(&ns->ref);
	ns->parent = user_ns_get(parent);
	ns->level = parent->level + 1;
	ns->owner = t->cred->euid;
	ns->group = t->cred->egid;
	ns->denies_setgroups = parent->denies_setgroups;
	struct cred *cred = cred_in_user_ns(t->account, t->cred, ns);
	if (!cred)
		return -ENOMEM;
	*out = cred;
	return 0;
}

static struct id_map *map_of(struct user_ns *ns, enum id_map_kind kind)
{
	return kind == UID_MAP ? &ns->uids : &ns->gids;
}

void id_map_show(struct user_ns *ns, enum id_map_kind kind, const struct cred *opener,
		 struct text *out)
{
	struct user_ns *outside =
		opener->user_ns == ns && ns->parent ? ns->parent : opener->user_ns;
	const struct id_map *map = map_of(ns, kind);
	for (unsigned i = 0, count = map->count; i < count; i++)
		text_printf(out, "%10u %10u %10u\n", map->extents[i].inside,
			    id_to_inside(map_of(outside, kind), map->extents[i].global),
			    map->extents[i].len);
}

static long field_parse(const char **text, uint32_t *out)
{
	*text += strspn(*text, " \t");
	if (**text < '0' || **text > '9')
		return -EINVAL;
	char *end;
	unsigned long value = strtoul(*text, &end, 10);
	*text = end + strspn(end, " \t\r");
	*out = (uint32_t)value;
	return value > UINT32_MAX ? -EINVAL : 0;
}

// Leaves each extent's `global` as the parent namespace sees it.
static long map_parse(const char *text, struct id_map *out)
{
	while (*text) {
		struct id_extent added;
		TRY(field_parse(&text, &added.inside));
		TRY(field_parse(&text, &added.global));
		TRY(field_parse(&text, &added.len));
		if ((*text && *text++ != '\n') || out->count == ID_MAP_EXTENTS_MAX || !added.len ||
		    added.len > ID_NONE - MAX(added.inside, added.global))
			return -EINVAL;
		for (const struct id_extent *e = out->extents; e < out->extents + out->count; e++)
			if (id_extents_overlap(e, &added))
				return -EINVAL;
		out->extents[out->count++] = added;
	}
	return out->count ? 0 : -EINVAL;
}

// The range must lie within one extent of the parent's map.
static long extent_make_global(struct id_extent *extent, const struct id_map *parent)
{
	for (const struct id_extent *e = parent->extents; e < parent->extents + parent->count;
	     e++) {
		uint32_t offset = extent->global - e->inside;
		if (offset < e->len && extent->len <= e->len - offset) {
			extent->global = e->global + offset;
			return 0;
		}
	}
	return -EPERM;
}

static bool map_is_permitted(const struct cred *writer, const struct cred *opener,
			     const struct user_ns *ns, enum id_map_kind kind,
			     const struct id_map *map)
{
	const struct id_extent *only = map->count == 1 ? map->extents : NULL;
	if (only && only->len == 1 && ns->owner == opener->euid &&
	    (kind == UID_MAP ? only->global == opener->euid
			     : only->global == opener->egid && ns->denies_setgroups))
		return true;
	int capability = kind == UID_MAP ? CAP_SETUID : CAP_SETGID;
	return cred_capable_in(writer, ns->parent, capability) &&
	       cred_capable_in(opener, ns->parent, capability);
}

long id_map_write(struct task *t, const struct cred *opener, struct user_ns *ns,
		  enum id_map_kind kind, const char *text)
{
	if (!ns->parent || (opener->user_ns != ns && opener->user_ns != ns->parent))
		return -EPERM;
	SCRATCH struct id_map *wanted = NEW(t->account, struct id_map);
	if (!wanted)
		return -ENOMEM;
	GUARD(&maps_lock);
	struct id_map *map = map_of(ns, kind);
	if (map->count || !cred_capable_in(opener, ns, CAP_SYS_ADMIN))
		return -EPERM;
	TRY(map_parse(text, wanted));
	for (unsigned i = 0; i < wanted->count; i++)
		TRY(extent_make_global(&wanted->extents[i], map_of(ns->parent, kind)));
	if (!map_is_permitted(t->cred, opener, ns, kind, wanted))
		return -EPERM;
	memcpy(map->extents, wanted->extents, sizeof map->extents);
	map->count = wanted->count;
	return 0;
}

long user_ns_allow_setgroups(struct user_ns *ns, bool allow)
{
	GUARD(&maps_lock);
	if (allow ? ns->denies_setgroups : ns->gids.count != 0)
		return -EPERM;
	ns->denies_setgroups = !allow;
	return 0;
}
