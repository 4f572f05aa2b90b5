#include "base/cred.h"

#include <linux/securebits.h>
#include <string.h>

#include "base/domain.h"
#include "base/sort.h"

struct user_ns *user_ns_first(void)
{
	static struct user_ns first = {
		.ref = { 1 },
		.uids = { 1, { { 0, 0, ID_NONE } } },
		.gids = { 1, { { 0, 0, ID_NONE } } },
	};
	return &first;
}

void user_ns_put(struct user_ns *ns)
{
	while (ref_put(&ns->ref)) {
		struct user_ns *parent = ns->parent;
		mem_free(ns);
		ns = parent;
	}
}

bool id_extents_overlap(const struct id_extent *a, const struct id_extent *b)
{
	return a->inside - b->inside < b->len || b->inside - a->inside < a->len ||
	       a->global - b->global < b->len || b->global - a->global < a->len;
}

uint32_t id_to_global(const struct id_map *map, uint32_t inside)
{
	for (unsigned i = 0, count = map->count; i < count; i++)
		if (inside - map->extents[i].inside < map->extents[i].len)
			return inside - map->extents[i].inside + map->extents[i].global;
	return ID_NONE;
}

uint32_t id_to_inside(const struct id_map *map, uint32_t global)
{
	for (unsigned i = 0, count = map->count; i < count; i++)
		if (global - map->extents[i].global < map->extents[i].len)
			return global - map->extents[i].global + map->extents[i].inside;
	return ID_NONE;
}

bool is_root_of_an_ancestor(const struct user_ns *ns, uid_t uid)
{
	for (; ns; ns = ns->parent)
		if (id_to_inside(&ns->uids, uid) == 0)
			return true;
	return false;
}

struct groups *groups_new(struct account *account, size_t count)
{
	struct groups *groups = NEW_FLEX(account, struct groups, ids, count);
	if (groups) {
		ref_init(&groups->ref);
		groups->count = count;
	}
	return groups;
}

static bool is_lower(uint32_t a, uint32_t b, const void *unused)
{
	return a < b;
}

void groups_sort(struct groups *groups)
{
	sort_numbers(groups->ids, groups->count, is_lower, NULL);
}

void groups_put(struct groups *groups)
{
	if (ref_put(&groups->ref))
		mem_free(groups);
}

struct cred *cred_new(struct account *account, uid_t uid, gid_t gid, uint64_t capabilities)
{
	struct cred model = { .user_ns = user_ns_first() };
	model.uid = model.euid = model.suid = model.fsuid = uid;
	model.gid = model.egid = model.sgid = model.fsgid = gid;
	model.effective = model.permitted = model.bounding = capabilities;
	return cred_copy(account, &model);
}

struct cred cred_model(const struct cred *cred)
{
	struct cred model = { 0 };
	size_t first = offsetof(struct cred, user_ns);
	memcpy((char *)&model + first, (const char *)cred + first, sizeof model - first);
	return model;
}

struct cred cred_model_for_access(const struct cred *cred)
{
	struct cred real = cred_model(cred);
	real.fsuid = cred->uid;
	real.fsgid = cred->gid;
	if (!(cred->securebits & SECBIT_NO_SETUID_FIXUP))
		real.effective =
			cred->uid == id_to_global(&cred->user_ns->uids, 0) ? cred->permitted : 0;
	return real;
}

struct cred *cred_copy(struct account *account, const struct cred *cred)
{
	struct cred model = cred_model(cred);
	struct cred *copy = mem_dup(account, &model, sizeof model);
	if (!copy)
		return NULL;
	ref_init(&copy->ref);
	user_ns_get(copy->user_ns);
	domain_get(copy->domain);
	if (copy->groups)
		groups_get(copy->groups);
	return copy;
}

void cred_put(struct cred *cred)
{
	if (!ref_put(&cred->ref))
		return;
	user_ns_put(cred->user_ns);
	groups_putp(&cred->groups);
	domain_put(cred->domain);
	mem_free(cred);
}

bool cred_in_group(const struct cred *cred, gid_t gid)
{
	if (gid == cred->fsgid)
		return true;
	size_t low = 0, high = cred->groups ? cred->groups->count : 0;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (cred->groups->ids[middle] == gid)
			return true;
		if (cred->groups->ids[middle] < gid)
			low = middle + 1;
		else
			high = middle;
	}
	return false;
}

bool cred_capable_in(const struct cred *cred, const struct user_ns *ns, int capability)
{
	for (; ns; ns = ns->parent) {
		if (ns == cred->user_ns)
			return cred->effective & CAP_BIT(capability);
		if (ns->parent == cred->user_ns && ns->owner == cred->euid)
			return true;
	}
	return false;
}

bool cred_capable(const struct cred *cred, int capability)
{
	return cred_capable_in(cred, user_ns_first(), capability);
}

bool cred_capable_over(const struct cred *cred, uid_t owner, gid_t group, int capability)
{
	return (cred->effective & CAP_BIT(capability)) &&
	       id_to_inside(&cred->user_ns->uids, owner) != ID_NONE &&
	       id_to_inside(&cred->user_ns->gids, group) != ID_NONE;
}

static uint32_t show(const struct id_map *map, uint32_t global)
{
	uint32_t inside = id_to_inside(map, global);
	return inside == ID_NONE ? ID_OVERFLOW : inside;
}

uid_t cred_show_uid(const struct cred *cred, uid_t global)
{
	return show(&cred->user_ns->uids, global);
}

gid_t cred_show_gid(const struct cred *cred, gid_t global)
{
	return show(&cred->user_ns->gids, global);
}
