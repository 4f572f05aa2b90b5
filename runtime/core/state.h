// What is kept of a container between commands: ROOT/ID/state.json, beside its control socket.
// Whether it still runs is never stored, but asked of the host. All that can fail logs the cause.
//
// Locking: a command that changes a container holds an flock on its directory. The file is
//          replaced whole, so readers need none.
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "base/host.h"
#include "runtime/cgroup/cgroup.h"
#include "runtime/support/field.h"
#include "runtime/support/host_process.h"

// The other files of the directory.
#define CONTROL_SOCKET "control"      // its callers reach the Sentry
#define LAUNCHER_SOCKET "launcher"    // see runtime/do/ask_launcher.h
#define MESSAGES_FILE "log"	      // see runtime/do/messages.h
#define LAST_SNAPSHOT_LINK "snapshot" // see runtime/snapshot/save.h

enum status { STATUS_CREATING, STATUS_CREATED, STATUS_RUNNING, STATUS_PAUSED, STATUS_STOPPED };
extern const char *const status_names[];

struct state {
	const char *id;
	hostfd directory;
	enum status progress; // up to STATUS_RUNNING
	const char *bundle, *root, *created;
	json_object *config; // as it was at `create`
	struct cgroup cgroup;
	const char *scope;  // the systemd unit that holds the cgroup, or NULL
	const char *egress; // its sandbox's rules, or NULL
	struct host_process stand_in, gofer, sentry;
	bool is_member; // of a sandbox that another container started
};

const char *state_root(void);
// Each place where the user's commands may keep them, if no --root is given. Ends with NULL.
const char *const *state_default_roots(void);
// Ends the command if the id is not a valid one.
const char *state_path(const char *id);

// Makes the directory, and locks it.
MUST_USE long state_create(const char *id, struct state *out);
// -ENOENT, which is not logged, if there is no such container.
MUST_USE long state_open(const char *id, bool lock, struct state *out);
// The same, and logs that too. It begins with hand_over.
MUST_USE long state_find(const char *id, bool lock, struct state *out);
MUST_USE long state_save(const struct state *state);
MUST_USE long state_reload(struct state *state);
void state_unlock(struct state *state);
MUST_USE long state_remove(struct state *state);
// The ids of all containers, in order, and then NULL.
char **state_list(void);
// Only the stand-in, the Sentry and is_member. Reads nothing else, since a Sentry or gofer that is
// forked later would inherit a stranger's secrets.
struct state state_peek(const char *id);

struct field state_config(const struct state *state);
// Whether it is a `picket up` or `picket do --name`, which has no bundle.
bool state_is_of_do(const struct state *state);
enum status state_status(const struct state *state);
// It holds while the state's directory is open.
struct sockaddr_un state_address(const struct state *state, const char *socket_name);
// Makes a socket there. A failure is not logged.
MUST_USE long state_listen(const struct state *state, const char *socket_name, hostfd *out);
