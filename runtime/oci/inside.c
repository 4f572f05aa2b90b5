#include "runtime/oci/inside.h"

#include <string.h>

#include "runtime/changes/from_sentry.h"
#include "runtime/core/request.h"
#include "runtime/oci/process.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

long inside_request(struct transfer *t, const struct state *state, const struct identity *who,
		    struct item request)
{
	struct field process = field_required(field_at(state_config(state), "process"));
	if (!field_count(field_at(process, "args")))
		put_strings(process.value, "args", (const char *[]){ "cp", NULL });
	struct process_spec spec = oci_process_read(process).spec;
	if (who) {
		spec.uid = who->uid;
		spec.gid = who->has_gid ? who->gid : who->uid;
		spec.groups = who->groups;
		spec.group_count = who->group_count;
		spec.capabilities.effective = who->uid == 0 ? spec.capabilities.bounding : 0;
	}
	SPEC_BYTES(bytes);
	TRY(process_spec_code(&bytes, &spec));
	TRY(transfer_put(t, (struct item){ ITEM_FILE, .path = "" }));
	TRY(transfer_put_contents(t, bytes.text.data, bytes.text.len));
	return transfer_put(t, request);
}

// Leaves *out alone unless the whole file came.
static long read_table(const struct state *state, const char *path, const char **out)
{
	OWNED_FD rpc = HOSTFD_NONE;
	CLEANUP(transfer_close) struct transfer *t = NULL;
	TRY(container_connect(state, &rpc));
	TRY(transfer_open(rpc, RPC_COPY, CP_OUT, &t));
	TRY(inside_request(t, state, NULL,
			   (struct item){ ITEM_REQUEST, ITEM_IS_ONE_FILE, .path = path }));
	TRY(transfer_put_end(t));
	struct item item;
	TRY(transfer_take(t, &item));
	if (item.kind != ITEM_FILE)
		return -ENOENT;
	char *text = lasting_array(ACCOUNTS_SIZE_MAX + 1, 1), *end = text;
	for (long len; (len = TRY(transfer_take_piece(t)));) {
		if (len > text + ACCOUNTS_SIZE_MAX - end)
			return -EFBIG;
		end = mempcpy(end, t->piece, (size_t)len);
	}
	*out = text;
	return 0;
}

struct identity inside_parse_user(const struct state *state, const char *text)
{
	struct accounts accounts = accounts_read(*state->root ? state->root : "/");
	// A paused one would not answer, and the command is refused there anyway.
	if (state_is_of_do(state) && text[strspn(text, "0123456789:")] &&
	    state_status(state) != STATUS_PAUSED) {
		accounts.root = "";
		IGNORE(read_table(state, "/etc/passwd", &accounts.users));
		IGNORE(read_table(state, "/etc/group", &accounts.groups));
	}
	return accounts_find_user(&accounts, "--user", text);
}
