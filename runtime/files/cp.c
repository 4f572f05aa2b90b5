// cp: its command line, and the request.
#include "runtime/files/commands.h"

#include <string.h>

#include "base/log.h"
#include "runtime/changes/from_sentry.h"
#include "runtime/files/cp.h"
#include "runtime/files/source.h"
#include "runtime/flags/accounts.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/process.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

enum { FLAG_PARENTS = FLAG_OWN, FLAG_RW_GIT };

static const struct option flags[] = {
	{ "user", required_argument, NULL, 'u' },
	{ "parents", no_argument, NULL, FLAG_PARENTS },
	{ "rw-git", no_argument, NULL, FLAG_RW_GIT },
	{ 0 },
};

// What follows "NAME:", or NULL for a path of the host's.
static const char *path_in_sandbox(const char *operand)
{
	size_t len = strcspn(operand, ":/");
	return len && operand[len] == ':' ? operand + len + 1 : NULL;
}

static const char *last_name(const char *path)
{
	size_t end = strlen(path), start;
	while (end && path[end - 1] == '/')
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	const char *name = lasting_printf("/%.*s", (int)(end - start), path + start);
	return item_path_is_plain(name) ? name : "";
}

static void become(struct process_spec *spec, const struct state *state, const char *user)
{
	struct identity who = accounts_parse_user(*state->root ? state->root : "/", "--user", user);
	spec->uid = who.uid;
	spec->gid = who.has_gid ? who.gid : who.uid;
	spec->groups = who.groups;
	spec->group_count = who.group_count;
	spec->capabilities.effective = who.uid == 0 ? spec->capabilities.bounding : 0;
}

static long put_request(struct transfer *t, const struct state *state, const char *user,
			struct item request)
{
	struct field process = field_required(field_at(state_config(state), "process"));
	put_strings(process.value, "args", (const char *[]){ "cp", NULL });
	struct process_spec spec = oci_process_read(process).spec;
	if (user)
		become(&spec, state, user);
	SPEC_BYTES(bytes);
	TRY(process_spec_code(&bytes, &spec));
	TRY(transfer_put(t, (struct item){ ITEM_FILE, .path = "" }));
	TRY(transfer_put_contents(t, bytes.text.data, bytes.text.len));
	return transfer_put(t, request);
}

long command_cp(int argc, char **argv)
{
	struct cp cp = { 0 };
	const char *user = NULL;
	for (int flag; (flag = settings_next_flag(argc, argv, flags, true)) != -1;)
		if (flag == 'u')
			user = optarg;
		else
			*(flag == FLAG_PARENTS ? &cp.makes_parents : &cp.writes_git) = true;
	char **operands = argv + optind;
	if (argc - optind != 2 || !path_in_sandbox(operands[0]) == !path_in_sandbox(operands[1]))
		usage_error("cp needs SRC NAME:DST or NAME:SRC DST; write a host path that has a "
			    "colon as ./a:b");
	bool is_in = path_in_sandbox(operands[1]);
	const char *path = path_in_sandbox(operands[is_in]);
	cp.sandbox = lasting_printf("%.*s", (int)strcspn(operands[is_in], ":"), operands[is_in]);
	cp.host_path = operands[!is_in];
	bool is_stdio = strcmp(cp.host_path, "-") == 0;
	cp.name = is_stdio ? "" : last_name(is_in ? cp.host_path : path);
	struct item request = { ITEM_REQUEST,
				(cp.makes_parents ? ITEM_WITH_PARENTS : 0) |
					(is_stdio ? ITEM_IS_ONE_FILE : 0),
				.path = *path ? path : "." };

	struct state state;
	OWNED_FD rpc = HOSTFD_NONE;
	CLEANUP(transfer_close) struct transfer *t = NULL;
	TRY(sandbox_reach(cp.sandbox, &state, &rpc));
	TRY(transfer_open(rpc, RPC_COPY, is_in ? CP_IN : CP_OUT, &t));
	TRY(log_failure(put_request(cp.t = t, &state, user, request), "%s", operands[is_in]));
	return is_in ? cp_in(&cp) : cp_out(&cp);
}
