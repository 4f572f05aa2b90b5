#include "runtime/oci/inside.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/changes/from_sentry.h"
#include "runtime/core/request.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/process.h"
#include "runtime/support/host_path.h"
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

static long read_table(const struct state *state, const char *path, char **out)
{
	OWNED_FD rpc = HOSTFD_NONE;
	CLEANUP(transfer_close) struct transfer *t = NULL;
	TRY(container_connect(state, &rpc));
	TRY(transfer_open(rpc, RPC_COPY, CP_OUT, &t));
	TRY(inside_request(t, state, &(struct identity){ 0 },
			   (struct item){ ITEM_REQUEST, ITEM_IS_ONE_FILE, .path = path }));
	TRY(transfer_put_end(t));
	struct item item;
	TRY(transfer_take(t, &item));
	if (item.kind != ITEM_FILE)
		return item.kind == ITEM_FAILED && item.mode && item.mode <= ERRNO_MAX
			       ? -(long)item.mode
			       : -EIO;
	char *text = lasting_array(ACCOUNTS_SIZE_MAX + 1, 1), *end = text;
	for (long len; (len = TRY(transfer_take_piece(t)));) {
		if (len > text + ACCOUNTS_SIZE_MAX - end)
			return -EFBIG;
		end = mempcpy(end, t->piece, (size_t)len);
	}
	if (TRY(transfer_take(t, &item)) != ITEM_END)
		return -EIO;
	*out = after_byte_order_mark(text);
	return 0;
}

// The host's or the image's file may give that name to another user, so neither will do instead.
static char *read_inside(const struct accounts *accounts, const char *path)
{
	const struct state *state = accounts->context;
	if (state_status(state) == STATUS_PAUSED) // it would not answer
		usage_error("--user: cannot look up a name in %s: it is paused", state->id);
	char *text = NULL;
	long result = read_table(state, path, &text);
	if (result != -ENOENT &&
	    log_failure(result, "--user: cannot read %s in %s", path, state->id) < 0)
		exit(EXIT_PICKET_FAILED);
	return text;
}

struct identity inside_parse_user(const struct state *state, const char *text)
{
	return accounts_find_user(&(struct accounts){ "", read_inside, state }, "--user", text);
}
