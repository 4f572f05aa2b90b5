#include "runtime/do/image.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/support/lasting.h"

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static char **joined(char *const *first, char *const *second)
{
	size_t count = strings_count(first), more = strings_count(second);
	char **all = lasting_array(count + more + 1, sizeof *all);
	memcpy(mempcpy(all, first, count * sizeof *all), second, more * sizeof *all);
	return all;
}

// The image's arguments are for its own entrypoint, so another gets none of them.
static char **command_of(const struct do_options *o)
{
	char **arguments = o->process.argv;
	if (o->entrypoint)
		return joined((char *[]){ *o->entrypoint ? o->entrypoint : NULL, NULL }, arguments);
	char **entrypoint = facts_list(o->image.config, "entrypoint");
	bool is_cleared = entrypoint[0] && !*entrypoint[0] && !entrypoint[1];
	return joined(entrypoint + is_cleared,
		      *arguments ? arguments : facts_list(o->image.config, "cmd"));
}

static const char *path_from(const char *directory, const char *path)
{
	return path_as_name(
		*path == '/' ? path : lasting_printf("%s/%s", directory[1] ? directory : "", path));
}

long image_apply(struct do_options *o)
{
	if (view_has_root(&o->view)) {
		log_error("--image gives the root, so it cannot go with --rootfs or a flag for /");
		return -EINVAL;
	}
	TRY(image_get(o->image_name, o->quiet, &o->image));
	const char *cwd = path_from("/", facts_get(o->image.config, "cwd"));
	view_set_image(&o->view, o->image.held.path, cwd);
	o->cwd = o->cwd ? path_from(cwd, o->cwd) : cwd;
	if ((o->is_up || o->from) && !*o->process.argv && !(o->entrypoint && *o->entrypoint))
		return 0;
	o->process.argv = command_of(o);
	if (*o->process.argv)
		return 0;
	log_error("%s has no command of its own, so give one", o->image_name);
	return -EINVAL;
}

// Docker lets either half be empty, as a build leaves it when a variable is unset.
static const char *own_user(struct facts config)
{
	const char *text = facts_get(config, "user"), *colon = strchrnul(text, ':');
	int len = (int)(*colon && !colon[1] ? (size_t)(colon - text) : strlen(text));
	return lasting_printf("%s%.*s", colon == text ? "0" : "", len, text);
}

struct identity image_user(const struct do_options *o)
{
	const char *root = o->image.held.path, *text = o->user ?: own_user(o->image.config);
	struct identity who =
		accounts_parse_user(root, o->user ? "--user" : "the image's user", text);
	if (!who.has_gid)
		accounts_add_groups(root, &who);
	return who;
}

// Of the caller's variables, only those that describe the terminal hold in another system.
char **image_environment(const struct do_options *o)
{
	static const char *const passed[] = { "TERM", "COLORTERM", "NO_COLOR" };
	const char *home = accounts_home_of(o->image.held.path, o->process.uid);
	char *defaults[ARRAY_SIZE(passed) + 3] = {
		DEFAULT_PATH, lasting_printf("HOME=%s", home && *home ? home : "/")
	};
	for (size_t i = 0; i < ARRAY_SIZE(passed); i++) {
		const char *value = getenv(passed[i]);
		if (value)
			defaults[strings_count(defaults)] =
				lasting_printf("%s=%s", passed[i], value);
	}
	return joined(defaults, facts_list(o->image.config, "env"));
}

const char *image_hosts(struct do_options *o, const char *host_name)
{
	if (!o->image_name || view_is_given(&o->view, "/etc/hosts"))
		return NULL;
	return lasting_printf("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
			      "127.0.1.1\t%s\n",
			      host_name);
}
