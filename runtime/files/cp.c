// cp: its command line, and the request.
#include "runtime/files/commands.h"

#include <string.h>

#include "base/log.h"
#include "runtime/changes/from_sentry.h"
#include "runtime/files/cp.h"
#include "runtime/files/source.h"
#include "runtime/flags/quantity.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/inside.h"
#include "runtime/support/lasting.h"

enum { FLAG_PARENTS = FLAG_OWN, FLAG_RW_GIT, FLAG_MAX_SIZE };
#define DEFAULT_SIZE_MAX (INT64_C(64) << 30)

static const struct quantity size_quantity = { "--max-size", "a size such as 512M or 200G", 0,
					       SIZE_MOST, size_units };

static const struct option flags[] = {
	{ "user", required_argument, NULL, 'u' },
	{ "parents", no_argument, NULL, FLAG_PARENTS },
	{ "rw-git", no_argument, NULL, FLAG_RW_GIT },
	{ "max-size", required_argument, NULL, FLAG_MAX_SIZE },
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

long command_cp(int argc, char **argv)
{
	struct cp cp = { .size_max = DEFAULT_SIZE_MAX };
	const char *user = NULL;
	for (int flag; (flag = settings_next_flag(argc, argv, flags, true)) != -1;)
		if (flag == 'u')
			user = optarg;
		else if (flag == FLAG_MAX_SIZE)
			cp.size_max = (int64_t)parse_quantity(&size_quantity, optarg);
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
	struct identity who = user ? inside_parse_user(&state, user) : (struct identity){ 0 };
	TRY(transfer_open(rpc, RPC_COPY, is_in ? CP_IN : CP_OUT, &t));
	TRY(log_failure(inside_request(cp.t = t, &state, user ? &who : NULL, request), "%s",
			operands[is_in]));
	return is_in ? cp_in(&cp) : cp_out(&cp);
}
