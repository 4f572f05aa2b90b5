#include "gofer/overmounts.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/list.h"
#include "gofer/target.h"

struct pin {
	struct list_node node;
	struct statx status;
};

struct overmount {
	struct list_node node;
	uint32_t export;
	uint64_t mount; // unless it is absent
	bool is_absent;
	char place[];
};

static struct list pins, overmounts;
static bool has_absent;

static long pin_directory(hostfd directory)
{
	SCRATCH struct pin *pin = NEW(&kernel_account, struct pin);
	if (!pin)
		return -ENOMEM;
	TRY(status_at(directory, "", &pin->status));
	list_append(&pins, &MOVE(pin)->node);
	return 0;
}

const char *place_within(const char *inner, const char *outer)
{
	if (!inner || !outer)
		return NULL;
	size_t len = strcmp(outer, "/") == 0 ? 0 : strlen(outer);
	bool within = strncmp(inner, outer, len) == 0 && inner[len] == '/' && inner[len + 1];
	return within ? inner + len + 1 : NULL;
}

long open_within(hostfd root, const char *path)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
	return HOST(syscall(SYS_openat2, root.raw, path, &how, sizeof how));
}

static long pin_parents(hostfd outer, const char *place)
{
	SCRATCH char *path = mem_strdup(&kernel_account, place);
	if (!path)
		return -ENOMEM;
	for (char *slash; (slash = strrchr(path, '/'));) {
		*slash = 0;
		OWNED_FD parent = { (int)TRY(open_within(outer, path)) };
		TRY(pin_directory(parent));
	}
	return 0;
}

// What is left of a request's path after `top`, or NULL if it is neither that nor below it.
static const char *rest_after(const char *path, const char *top)
{
	if (!*top)
		return path;
	return strcmp(path, top) == 0 ? "" : place_within(path, top);
}

long overmount_add(uint32_t export, hostfd root, const char *place, hostfd covered, hostfd tree)
{
	size_t size = strlen(place) + 1;
	SCRATCH struct overmount *overmount =
		NEW_FLEX(&kernel_account, struct overmount, place, size);
	if (!overmount)
		return -ENOMEM;
	TRY(pin_parents(root, place));
	TRY(HOST(move_mount(tree.raw, "", covered.raw, "",
			    MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH)));
	struct statx status, by_name;
	TRY(status_at(tree, "", &status));
	// A place that leads through symlinks is no name that a request can use.
	if (status_at(root, place, &by_name) < 0 || by_name.stx_mnt_id != status.stx_mnt_id)
		return 0;
	*overmount = (struct overmount){ .export = export, .mount = status.stx_mnt_id };
	memcpy(overmount->place, place, size);
	// No request reaches one that this one lies on.
	LIST_FOR_EACH(earlier, &overmounts, struct overmount, node) {
		if (earlier->export == export && rest_after(earlier->place, place)) {
			list_remove(&overmounts, &earlier->node);
			mem_free(earlier);
		}
	}
	list_append(&overmounts, &MOVE(overmount)->node);
	return 0;
}

long overmount_add_absent(uint32_t export, const char *place)
{
	size_t size = strlen(place) + 1;
	struct overmount *overmount = NEW_FLEX(&kernel_account, struct overmount, place, size);
	if (!overmount)
		return -ENOMEM;
	*overmount = (struct overmount){ .export = export, .is_absent = true };
	memcpy(overmount->place, place, size);
	list_append(&overmounts, &overmount->node);
	has_absent = true;
	return 0;
}

void overmounts_visit(uint32_t export,
		      void (*visit)(const char *place, bool is_absent, void *context),
		      void *context)
{
	LIST_FOR_EACH(overmount, &overmounts, struct overmount, node)
		if (overmount->export == export)
			visit(overmount->place, overmount->is_absent, context);
}

bool is_kept_absent(const struct gofer_request *request, const char *rest, size_t len)
{
	if (!has_absent)
		return false;
	LIST_FOR_EACH(overmount, &overmounts, struct overmount, node) {
		const char *ahead = overmount->is_absent && overmount->export == request->export
					    ? rest_after(overmount->place, request->path)
					    : NULL;
		if (ahead && strncmp(ahead, rest, len) == 0 && !ahead[len])
			return true;
	}
	return false;
}

static long check_change(const struct gofer_request *request, const struct overmount *overmount)
{
	const char *place = overmount->place;
	enum gofer_op op = request->op;
	bool has_two = op == GOFER_LINK || op == GOFER_RENAME;
	if (has_two && (!*request->other || !gofer_path_is_valid(request->other)))
		return -EINVAL;
	const char *first = rest_after(request->path, place);
	const char *second = has_two ? rest_after(request->other, place) : NULL;
	if (op == GOFER_RENAME &&
	    (rest_after(place, request->path) || rest_after(place, request->other)))
		return -EBUSY;
	// A symlink on the way would send the host's new file to where the guest can read it.
	if (overmount->is_absent &&
	    (op == GOFER_LINK ? rest_after(place, request->other) != NULL
			      : op == GOFER_CREATE && S_ISLNK(request->mode) &&
					rest_after(place, request->path)))
		return -EROFS;
	if (!first && !second)
		return 0;
	if (overmount->is_absent)
		return -EROFS;
	if (has_two)
		return first && second ? -EROFS : -EXDEV;
	if (!*first && op == GOFER_REMOVE)
		return -EBUSY;
	return !*first && op == GOFER_CREATE ? -EEXIST : -EROFS;
}

long overmounts_check_change(const struct gofer_request *request)
{
	LIST_FOR_EACH(overmount, &overmounts, struct overmount, node)
		if (overmount->export == request->export)
			TRY(check_change(request, overmount));
	return 0;
}

static bool passes(const struct gofer_request *request, const char *place)
{
	const char *ahead = request->op == GOFER_WALK ? rest_after(place, request->path) : NULL;
	return rest_after(request->path, place) || (ahead && rest_after(request->other, ahead));
}

long overmounts_check_lookup(const struct gofer_request *request)
{
	LIST_FOR_EACH(overmount, &overmounts, struct overmount, node) {
		if (overmount->export != request->export)
			continue;
		if (overmount->is_absent && rest_after(request->path, overmount->place))
			return -ENOENT;
		struct statx status;
		if (!overmount->is_absent && passes(request, overmount->place) &&
		    (status_at(server.roots[overmount->export], overmount->place, &status) < 0 ||
		     status.stx_mnt_id != overmount->mount))
			return -EACCES;
	}
	return 0;
}

bool is_pinned(hostfd parent, const char *name)
{
	if (list_is_empty(&pins))
		return false;
	struct statx status;
	if (status_at(parent, name, &status) < 0)
		return false;
	LIST_FOR_EACH(pin, &pins, struct pin, node)
		if (pin->status.stx_ino == status.stx_ino &&
		    pin->status.stx_dev_major == status.stx_dev_major &&
		    pin->status.stx_dev_minor == status.stx_dev_minor)
			return true;
	return false;
}
