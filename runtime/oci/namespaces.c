// A guest's namespaces are its Sentry's, so a host's namespace in a config only names one. Engines
// use two kinds of name. /proc/PID/ns/KIND has the pid that we gave them, which is a stand-in's.
// Any other path is a namespace that the engine has made and pinned. The first container that names
// one gets a new namespace, and its stand-in enters the host's, where later ones find it.
#include "runtime/oci/namespaces.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/core/hand_over.h"
#include "runtime/core/state.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/limits.h"
#include "runtime/oci/rules.h"
#include "runtime/support/lasting.h"

static const struct kind {
	const char *type, *file;
	unsigned flag; // 0 if it cannot be joined
} kinds[] = { { "network", "net", CLONE_NEWNET },
	      { "ipc", "ipc", CLONE_NEWIPC },
	      { "uts", "uts", CLONE_NEWUTS },
	      { "pid", "pid", CLONE_NEWPID },
	      { "time", "time", CLONE_NEWTIME },
	      { "user", "user", CLONE_NEWUSER },
	      { "mount" },
	      { "cgroup" } };

// The kinds that a stand-in can enter and stay what it is.
enum { ENTERED = CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS };

struct joining {
	struct state with; // has no id until a namespace is shared
	unsigned kinds;
};

static bool is_same_file(const char *one, const char *other)
{
	struct stat a, b;
	return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
	       a.st_ino == b.st_ino;
}

static bool is_pinned(const char *path)
{
	return *path && strncmp(path, "/proc/", 6) != 0;
}

static bool is_in(pid_t pid, const char *path, const struct kind *kind)
{
	return is_same_file(path, lasting_printf("/proc/%d/ns/%s", pid, kind->file));
}

static bool names(const char *path, const struct kind *kind, pid_t stand_in)
{
	return is_pinned(path) ? is_in(stand_in, path, kind)
			       : strtol(path + 6, NULL, 10) == stand_in;
}

static bool find_owner(const char *path, const struct kind *kind, struct state *out)
{
	if (is_pinned(path) && is_in(getpid(), path, kind)) // the host's
		return false;
	if (out->id && names(path, kind, out->stand_in.pid)) // which saves a search
		return true;
	for (char **id = state_list(); *id; id++) {
		struct state other = state_peek(*id);
		if ((is_pinned(path) && other.is_member) || !names(path, kind, other.stand_in.pid))
			continue;
		OWNED_FD running = host_process_open(other.stand_in);
		if (running.raw >= 0 && state_open(*id, false, out) == 0) {
			hostfd_close(&out->directory);
			return true;
		}
	}
	return false;
}

static void join(struct joining *joining, struct field field, const struct kind *kind)
{
	const char *path = field_string(field, NULL);
	struct state owner = joining->with;
	if (!find_owner(path, kind, &owner)) {
		if (kind->flag == CLONE_NEWNET || (is_pinned(path) && kind->flag & ENTERED))
			return;
		field_refuse(field, "is not the namespace of a running picket container");
	}
	if (kind->flag == CLONE_NEWTIME) // none has offsets, so all are alike
		return;
	if (joining->with.id && owner.sentry.pid != joining->with.sentry.pid)
		field_refuse(field, "is in another sandbox than the container's other namespaces");
	if (!joining->with.id || kind->flag == CLONE_NEWPID) // the others are the same in a pod
		joining->with = owner;
	joining->kinds |= kind->flag;
}

static bool maps_root(const struct id_map_spec *map)
{
	for (size_t i = 0; i < map->count; i++)
		if (map->extents[i].inside == 0)
			return true;
	return false;
}

static void read_user_namespace(struct field linux_part, struct container_spec *container)
{
	struct id_maps maps = id_maps_read(linux_part);
	if (!maps_root(&maps.uids) || !maps_root(&maps.gids))
		field_refuse(
			field_at(linux_part, maps_root(&maps.uids) ? "gidMappings" : "uidMappings"),
			"must map the id 0, since there is a user namespace");
	if (geteuid() == 0) {
		container->uids = maps.uids;
		container->gids = maps.gids;
	} else if (maps.uids.count > 1 || maps.uids.extents[0].global != geteuid()) {
		// That one mapping is what the gofer does for such a user anyway.
		field_refuse(field_at(linux_part, "uidMappings"),
			     "may map only the caller, unless that is root");
	}
}

static bool has_user_namespace(const struct state *state, const char *path)
{
	struct field list = field_at(state_config(state), "linux.namespaces");
	for (size_t i = 0; i < field_count(list); i++)
		if (is_same_file(path, field_string(field_at(field_item(list, i), "path"), "")))
			return true;
	return false;
}

// A kind that is left out stands for the host's namespace. A private one only shows less.
static void warn_of_the_hosts(unsigned listed)
{
	if (!(listed & CLONE_NEWPID))
		log_warning("the host's pid namespace is never shared: the container has its own");
	if (!(listed & CLONE_NEWIPC))
		log_warning("the host's ipc namespace is never shared: the container has its own");
}

static const struct kind *read_kind(struct field type, unsigned *seen)
{
	const char *name = field_string(field_required(type), NULL);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (strcmp(name, kinds[i].type) != 0)
			continue;
		if (*seen & 1U << i)
			field_refuse(type, "is '%s' for the second time", name);
		*seen |= 1U << i;
		return &kinds[i];
	}
	field_refuse(type, "is '%s', which is not supported", name);
}

// The rules bind a whole sandbox, whose Sentry reaches each of its relays.
static void check_network(struct field list, const struct oci_config *config,
			  struct joining *joining)
{
	const struct state *beside = &joining->with;
	if (is_in(beside->stand_in.pid, config->network ?: "/proc/self/ns/net", kinds))
		joining->kinds |= CLONE_NEWNET;
	else if (joining->kinds & CLONE_NEWNET)
		field_refuse(list,
			     "shares the pids of one container and the other network of another");
	if (settings.egress && (!beside->egress || strcmp(settings.egress, beside->egress) != 0))
		field_refuse(list, "shares the sandbox of %s, which has other --egress rules",
			     beside->id);
	settings.egress = beside->egress;
	if (joining->kinds & CLONE_NEWNET && rules_refuse_beside(beside->stand_in.pid) < 0)
		exit(EXIT_PICKET_FAILED);
}

void oci_namespaces_read(struct oci_config *config)
{
	struct field linux_part = field_at(config->json, "linux");
	struct field list = field_at(linux_part, "namespaces");
	struct joining joining = { 0 };
	unsigned seen = 0, listed = 0;
	const char *users = NULL, **pinned = config->pinned;
	for (size_t i = 0; i < field_count(list); i++) {
		struct field entry = field_item(list, i), field = field_at(entry, "path");
		const struct kind *kind = read_kind(field_at(entry, "type"), &seen);
		const char *path = field_string(field, "");
		listed |= kind->flag;
		if (kind->flag == CLONE_NEWNET)
			config->network = path;
		else if (kind->flag & ENTERED && is_pinned(path))
			*pinned++ = path;
		if (!kind->flag)
			field_refuse_if_set(field);
		else if (kind->flag == CLONE_NEWUSER && (!*path || is_pinned(path)))
			users = path;
		else if (*path)
			join(&joining, field, kind);
	}
	if (users && joining.with.id && has_user_namespace(&joining.with, users))
		joining.kinds |= CLONE_NEWUSER;
	else if (users) // engines give the maps of a pinned one too
		read_user_namespace(linux_part, &config->container);
	if (id_maps_read(linux_part).uids.count && !(listed & CLONE_NEWUSER))
		field_refuse(list, "has no user namespace, which linux.uidMappings needs");
	warn_of_the_hosts(listed);
	if (joining.with.id) {
		hand_over(joining.with.id);
		check_network(list, config, &joining);
		// The Sentry does its I/O, and is about to leave its cgroup.
		if (resources_limit_io(field_at(state_config(&joining.with), "linux.resources")) ||
		    resources_limit_io(field_at(linux_part, "resources")))
			field_refuse(list, "shares a sandbox, where block I/O limits cannot hold");
	}
	config->joins = joining.with.id;
	config->container.shared_namespaces = joining.kinds;
}

static long enter(const char *path)
{
	OWNED_FD ns = { (int)TRY(HOST(open(path, O_RDONLY | O_CLOEXEC))) };
	long result = HOST(setns(ns.raw, CLONE_NEWIPC));
	return result == -EINVAL ? HOST(setns(ns.raw, CLONE_NEWUTS)) : result;
}

long oci_namespaces_enter_pinned(const struct oci_config *config)
{
	for (const char *const *path = config->pinned; *path; path++)
		TRY(log_failure(enter(*path), "cannot enter the namespace %s", *path));
	return 0;
}
