#include "runtime/do/heritage.h"

#include <stdlib.h>

#include "base/log.h"
#include "runtime/core/request.h"
#include "runtime/do/ask_launcher.h"
#include "runtime/flags/settings.h"
#include "runtime/flags/words.h"
#include "runtime/support/lasting.h"

#define ADD(list, ...) put_item(all, list, json_object_new_string(lasting_printf(__VA_ARGS__)))

static void add_flags(json_object *all, const struct do_options *o)
{
	put_strings(all, "flags", (const char *const *)o->lasting_flags);
	ADD("flags", "--platform=%s", settings.platform == PLATFORM_PTRACE ? "ptrace" : "systrap");
	ADD("flags", "--fast-path=%s", settings.no_fast_path ? "off" : "on");
	ADD("flags", "--net-raw=%d", !settings.no_raw_sockets);
	ADD("flags", "--allow-suid=%d", !settings.no_set_id);
	if (settings.no_network)
		ADD("flags", "--network=none");
	for (char **flag = o->network_flags; *flag; flag++)
		ADD("flags", "%s", *flag);
	if (o->caps.memory)
		ADD("flags", "--memory=%s", o->caps.memory_text);
	if (o->caps.tasks)
		ADD("flags", "--pids=%ld", o->caps.tasks);
	if (o->caps.cpus > 0)
		ADD("flags", "--cpus=%f", o->caps.cpus);
	if (o->idle_timeout)
		ADD("flags_of_up", "--idle-timeout=%f", (double)o->idle_timeout / 1e9);
}

// A descriptor's name would mean nothing to another command.
static void add_output(json_object *all, const char *flag, const char *path)
{
	if (!path || path_is_within(path, "/dev") || path_is_within(path, "/proc"))
		return;
	ADD("flags_of_one", "%s=%s", flag, path);
	ADD("guarded", "%s", path);
}

long heritage_write(const struct do_options *o, hostfd file)
{
	json_object *all = json_object_new_object();
	put_string(all, "cwd", o->caller_cwd);
	add_flags(all, o);
	add_output(all, "--keep", o->keep);
	add_output(all, "--report", o->report);
	for (char **path = o->guarded; path && *path; path++)
		ADD("guarded", "%s", *path);
	if (o->state)
		ADD("guarded", "%s", o->state);
	for (size_t i = 0; i < o->network.port_count; i++) {
		const struct published_port *port = &o->network.ports[i];
		char place[ENDPOINT_TEXT_SIZE];
		endpoint_to_text(&port->host, place);
		ADD("flags_of_one", "--publish=%s:%u%s", port->path ?: place, port->guest_port,
		    port->is_udp ? "/udp" : "");
		if (port->path)
			ADD("guarded", "%s", port->path);
	}
	put_strings(all, "flag_files", (const char *const *)o->flag_files);
	put_member(all, "can_be_replaced", json_object_new_boolean(o->is_up && !o->state));
	long result = HOST(dprintf(file.raw, "%s", json_readable(all)));
	json_object_put(all);
	return MIN(result, 0L);
}

long heritage_ask(const struct state *state, struct heritage *out)
{
	OWNED_FD launcher = HOSTFD_NONE;
	OWNED_FD file = HOSTFD_NONE;
	TRY(container_connect_to(state, LAUNCHER_SOCKET, &launcher));
	TRY(log_failure(host_memfd("flags", 0, &file), "cannot ask for the sandbox's flags"));
	TRY(launcher_ask_on(launcher, ASK_HERITAGE, 0, "", file));
	const char *what = "the sandbox's flags";
	struct field all = field_read_text(*words_read(what, file.raw) ?: "", what);
	*out = (struct heritage){ field_string(field_at(all, "cwd"), "/"),
				  field_strings(field_at(all, "flags")),
				  field_strings(field_at(all, "flags_of_up")),
				  field_strings(field_at(all, "flags_of_one")),
				  field_strings(field_at(all, "flag_files")),
				  field_strings(field_at(all, "guarded")),
				  field_bool(field_at(all, "can_be_replaced")) };
	return 0;
}
