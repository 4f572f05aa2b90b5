#include "runtime/core/state.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/core/hand_over.h"
#include "runtime/flags/settings.h"
#include "runtime/support/host_path.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

#define STATE_FILE "state.json"
#define NEXT_STATE_FILE "state.next"

enum { STATE_VERSION = 1 };

const char *const status_names[] = { "creating", "created", "running", "paused", "stopped" };

static const char *fallback_root(void)
{
	return lasting_printf("/tmp/picket-%u", geteuid());
}

const char *const *state_default_roots(void)
{
	static const char *roots[4];
	const char *named = getenv("XDG_RUNTIME_DIR");
	roots[0] = fallback_root();
	roots[1] = is_rootless() ? lasting_printf("/run/user/%u/picket", geteuid()) : "/run/picket";
	roots[2] = named && *named ? lasting_printf("%s/picket", named) : NULL;
	return roots;
}

// Anyone could have made it, and later commands trust what they find there.
static const char *private_fallback_root(void)
{
	const char *path = fallback_root();
	struct stat status;
	mkdir(path, 0700);
	if (lstat(path, &status) == 0 &&
	    (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || status.st_mode & 077))
		usage_error(
			"%s is not a directory that is yours alone; set XDG_RUNTIME_DIR, or give "
			"--root",
			path);
	return path;
}

// After su the variable names another user's, and under cron it is unset.
static const char *default_root(void)
{
	if (!is_rootless())
		return "/run/picket";
	const char *named = getenv("XDG_RUNTIME_DIR");
	if (named && *named && (access(named, W_OK) == 0 || errno == ENOENT))
		return lasting_printf("%s/picket", named);
	const char *usual = lasting_printf("/run/user/%u", geteuid());
	return access(usual, W_OK) == 0 ? lasting_printf("%s/picket", usual)
					: private_fallback_root();
}

const char *state_root(void)
{
	static const char *root;
	return root = root ?: settings.root ?: default_root();
}

const char *state_path(const char *id)
{
	static const char allowed[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-.";
	if (!id[0] || id[0] == '.' || id[strspn(id, allowed)])
		usage_error("invalid container ID '%s'", id);
	return lasting_printf("%s/%s", state_root(), id);
}

static long open_directory(const char *id, bool lock, struct state *out)
{
	OWNED_FD fd = { (int)TRY(HOST(open(state_path(id), O_RDONLY | O_DIRECTORY | O_CLOEXEC))) };
	if (lock)
		TRY(HOST(flock(fd.raw, LOCK_EX)));
	struct stat status;
	TRY(HOST(fstat(fd.raw, &status)));
	if (status.st_nlink == 0) // deleted while we waited
		return -ENOENT;
	*out = (struct state){ id, hostfd_move(&fd), .bundle = "", .root = "", .created = "" };
	return 0;
}

long state_create(const char *id, struct state *out)
{
	const char *path = state_path(id);
	make_parents(path, 0700);
	long made = HOST(mkdir(path, 0700));
	if (made == -EEXIST) {
		log_error("container with id %s already exists", id);
		return made;
	}
	return log_failure(made < 0 ? made : open_directory(id, true, out), "cannot create %s",
			   path);
}

static struct host_process read_process(struct field field)
{
	return (struct host_process){ (pid_t)field_integer(field_at(field, "pid"), 0, INT32_MAX, 0),
				      field_integer(field_at(field, "started"), 0, INT64_MAX, 0) };
}

long state_reload(struct state *state)
{
	// A `create` that was killed at once leaves a directory with no file, and nothing else. A
	// host that lost power may leave an empty one.
	struct stat status;
	if (fstatat(state->directory.raw, STATE_FILE, &status, 0) < 0 || status.st_size == 0)
		return 0;
	struct field file =
		field_read_file(lasting_printf("%s/" STATE_FILE, state_path(state->id)));
	if (field_unsigned(field_at(file, "version"), 0) != STATE_VERSION) {
		log_error("container %s was made by another version of picket", state->id);
		return -EPROTO;
	}
	state->progress =
		(enum status)field_integer(field_at(file, "progress"), 0, STATUS_RUNNING, 0);
	state->bundle = field_string(field_at(file, "bundle"), "");
	state->root = field_string(field_at(file, "root"), "");
	state->created = field_string(field_at(file, "created"), "");
	state->config = field_at(file, "config").value;
	state->stand_in = read_process(field_at(file, "standIn"));
	state->gofer = read_process(field_at(file, "gofer"));
	state->sentry = read_process(field_at(file, "sentry"));
	state->is_member = field_bool(field_at(file, "member"));
	state->scope = field_string(field_at(file, "scope"), NULL);
	state->egress = field_string(field_at(file, "egress"), NULL);
	struct field cgroup = field_at(file, "cgroup");
	state->cgroup.unified = field_bool(field_at(cgroup, "unified"));
	for (int i = 0; i < CONTROLLERS; i++)
		state->cgroup.directories[i] =
			field_string(field_at(cgroup, controller_names[i]), NULL);
	return 0;
}

long state_open(const char *id, bool lock, struct state *out)
{
	long result = open_directory(id, lock, out);
	if (result == -ENOENT)
		return result;
	TRY(log_failure(result, "cannot open %s", state_path(id)));
	return state_reload(out);
}

long state_find(const char *id, bool lock, struct state *out)
{
	hand_over(id);
	long result = state_open(id, lock, out);
	if (result == -ENOENT) // callers match these words
		log_error("container %s does not exist", id);
	return result;
}

static void put_process(json_object *object, const char *key, struct host_process process)
{
	json_object *member = put_object(object, key);
	put_integer(member, "pid", process.pid);
	put_integer(member, "started", process.started);
}

long state_save(const struct state *state)
{
	json_object *file = json_object_new_object();
	put_integer(file, "version", STATE_VERSION);
	put_process(file, "standIn", state->stand_in); // these three stand where state_peek looks
	put_process(file, "sentry", state->sentry);
	put_boolean(file, "member", state->is_member);
	put_integer(file, "progress", state->progress);
	put_string(file, "bundle", state->bundle);
	put_string(file, "root", state->root);
	put_string(file, "created", state->created);
	put_process(file, "gofer", state->gofer);
	put_string(file, "scope", state->scope);
	put_string(file, "egress", state->egress);
	json_object *cgroup = put_object(file, "cgroup");
	put_boolean(cgroup, "unified", state->cgroup.unified);
	for (int i = 0; i < CONTROLLERS; i++)
		put_string(cgroup, controller_names[i], state->cgroup.directories[i]);
	put_member(file, "config", json_object_get(state->config));

	int at = state->directory.raw;
	OWNED_FD fd = { openat(at, NEXT_STATE_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
			       0600) };
	bool saved = fd.raw >= 0 && json_object_to_fd(fd.raw, file, JSON_C_TO_STRING_PLAIN) == 0 &&
		     renameat(at, NEXT_STATE_FILE, at, STATE_FILE) == 0;
	long result = saved ? 0 : -errno;
	json_object_put(file);
	return log_failure(result, "cannot save the state of %s", state->id);
}

void state_unlock(struct state *state)
{
	flock(state->directory.raw, LOCK_UN);
}

long state_remove(struct state *state)
{
	static const char *const files[] = { CONTROL_SOCKET,	 LAUNCHER_SOCKET, MESSAGES_FILE,
					     LAST_SNAPSHOT_LINK, NEXT_STATE_FILE, STATE_FILE };
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		unlinkat(state->directory.raw, files[i], 0);
	const char *path = state_path(state->id);
	return log_failure(HOST(rmdir(path)), "cannot remove %s", path);
}

static int is_container(const struct dirent *entry)
{
	return entry->d_name[0] != '.' && (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN);
}

char **state_list(void)
{
	struct dirent **entries;
	int count = MAX(scandir(state_root(), &entries, is_container, alphasort), 0);
	char **ids = lasting_array((size_t)count + 1, sizeof *ids);
	for (int i = 0; i < count; i++)
		ids[i] = entries[i]->d_name;
	return ids;
}

static struct host_process peek_process(const char *text, const char *key)
{
	const char *at = strstr(text, key) ?: "";
	const char *pid = strstr(at, "\"pid\":"), *started = strstr(at, "\"started\":");
	if (!pid || !started)
		return (struct host_process){ 0 };
	return (struct host_process){ (pid_t)strtol(strchr(pid, ':') + 1, NULL, 10),
				      strtoll(strchr(started, ':') + 1, NULL, 10) };
}

struct state state_peek(const char *id)
{
	char start[144];
	read_small_file(start, sizeof start, "%s/" STATE_FILE, state_path(id));
	return (struct state){ id, HOSTFD_NONE, .stand_in = peek_process(start, "\"standIn\":"),
			       .sentry = peek_process(start, "\"sentry\":"),
			       .is_member = strstr(start, "\"member\":true") };
}

struct field state_config(const struct state *state)
{
	return (struct field){ state->config, "config.json:" };
}

bool state_is_of_do(const struct state *state)
{
	return state->config && !*state->bundle;
}

enum status state_status(const struct state *state)
{
	OWNED_FD stand_in = host_process_open(state->stand_in);
	if (stand_in.raw < 0)
		return STATUS_STOPPED;
	bool is_paused = state_is_of_do(state) ? host_process_state(state->sentry.pid) == 'T'
					       : cgroup_is_frozen(&state->cgroup);
	return is_paused ? STATUS_PAUSED : state->progress;
}

struct sockaddr_un state_address(const struct state *state, const char *socket_name)
{
	struct sockaddr_un address = { AF_UNIX }; // too short for the directory's own path
	snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s",
		 state->directory.raw, socket_name);
	return address;
}

long state_listen(const struct state *state, const char *socket_name, hostfd *out)
{
	struct sockaddr_un address = state_address(state, socket_name);
	out->raw =
		(int)TRY(HOST(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)));
	TRY(HOST(bind(out->raw, (struct sockaddr *)&address, sizeof address)));
	return HOST(listen(out->raw, SOMAXCONN));
}
