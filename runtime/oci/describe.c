#include "runtime/oci/describe.h"

#include "runtime/oci/config.h"
#include "runtime/support/json.h"

json_object *state_describe(const struct state *state, enum status status)
{
	json_object *out = json_object_new_object();
	put_string(out, "ociVersion", OCI_VERSION);
	put_string(out, "id", state->id);
	put_integer(out, "pid", status == STATUS_STOPPED ? 0 : state->stand_in.pid);
	put_string(out, "status", status_names[status]);
	put_string(out, "bundle", state->bundle);
	put_string(out, "rootfs", state->root);
	put_string(out, "created", state->created);
	json_object *annotations = field_at(state_config(state), "annotations").value;
	if (annotations)
		put_member(out, "annotations", json_object_get(annotations));
	put_string(out, "owner", "");
	if (state_is_of_do(state)) {
		struct field config = state_config(state);
		put_string(out, "cwd", field_string(field_at(config, "process.cwd"), NULL));
		put_member(out, "ports", json_object_get(field_at(config, "ports").value));
		put_member(out, "limits", json_object_get(field_at(config, "limits").value));
	}
	return out;
}
