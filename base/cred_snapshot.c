// Credentials and user namespaces in a snapshot.
#include "base/abi.h"
#include "base/cred.h"
#include "base/domain.h"
#include "base/snapshot.h"

static long code_id_map(struct snapshot *s, struct id_map *map)
{
	unsigned count = map->count;
	TRY(SNAP(s, count));
	TRY(SNAP_CHECK(s, count <= ID_MAP_EXTENTS_MAX));
	for (struct id_extent *extent = map->extents; extent < map->extents + count; extent++)
		TRY(SNAP(s, extent->inside, extent->global, extent->len));
	map->count = count;
	return 0;
}

static long code_user_ns(struct snapshot *s, void **object, void *context)
{
	struct user_ns *ns = *object = *object ?: NEW(s->account, struct user_ns);
	if (!ns)
		return -ENOMEM;
	TRY(snapshot_object(s, &user_ns_kind, &ns->parent, NULL));
	TRY(SNAP_CHECK(s, ns->parent->level <= USER_NS_DEPTH_MAX));
	if (s->loading) {
		ref_init(&ns->ref);
		ns->level = user_ns_get(ns->parent)->level + 1;
	}
	TRY(SNAP(s, ns->owner, ns->group, ns->denies_setgroups));
	TRY(code_id_map(s, &ns->uids));
	return code_id_map(s, &ns->gids);
}

DEFINE_SNAPSHOT_KIND(user_ns, .code = code_user_ns);

static void put_domain(void *domain)
{
	domain_put(domain);
}

const struct snapshot_kind domain_kind = { "domain", .put = put_domain };

long snapshot_domain(struct snapshot *s, struct domain **domain)
{
	if (s->version < 2)
		return 0;
	TRY(snapshot_optional(s, *domain ? (*domain)->saved_as : &domain_kind, domain, NULL));
	if (s->loading)
		domain_get(*domain);
	return 0;
}

static long code_cred(struct snapshot *s, void **object, void *context)
{
	struct cred c = *object ? cred_model(*object) : (struct cred){ 0 };
	size_t count = c.groups ? c.groups->count : 0;
	TRY(snapshot_object(s, &user_ns_kind, &c.user_ns, NULL));
	TRY(SNAP(s, c.uid, c.euid, c.suid, c.fsuid, c.gid, c.egid, c.sgid, c.fsgid));
	TRY(SNAP(s, c.effective, c.permitted, c.inheritable, c.bounding, c.ambient, c.securebits,
		 count));
	TRY(SNAP_CHECK(s, count <= ABI_NGROUPS_MAX));
	OWNED(groups) made = s->loading &&count ? c.groups = groups_new(s->account, count) : NULL;
	if (count && !c.groups)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		TRY(SNAP(s, c.groups->ids[i]));
	if (made)
		groups_sort(made);
	TRY(snapshot_domain(s, &c.domain));
	OWNED(domain) loaded = s->loading ? c.domain : NULL;
	return (*object = *object ?: cred_copy(s->account, &c)) ? 0 : -ENOMEM;
}

DEFINE_SNAPSHOT_KIND(cred, .code = code_cred);
