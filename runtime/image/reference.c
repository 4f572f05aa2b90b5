#include "runtime/image/reference.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"

static const char *const prefixes[] = {
	[FROM_REGISTRY] = "docker://",
	[FROM_LAYOUT] = "oci:",
	[FROM_OCI_ARCHIVE] = "oci-archive:",
	[FROM_DOCKER_ARCHIVE] = "docker-archive:",
};

// Both a path and a tag may have colons, so the path is the longest that exists.
static long parse_local(const char *text, struct reference *out)
{
	char *path = lasting_printf("%s", text), *real;
	for (char *colon; access(path, F_OK) < 0 && (colon = strrchr(path, ':'));)
		*colon = '\0';
	const char *prefix = prefixes[out->transport], *rest = text + strlen(path);
	TRY(given_path_check_new(prefix, path));
	TRY(given_path_resolve(prefix, path, &real));
	out->path = real;
	out->tag = rest + (*rest == ':');
	out->name = lasting_printf("%s%s%s%s", prefix, real, *out->tag ? ":" : "", out->tag);
	return 0;
}

// skopeo judges the rest, and chooses the registry of a short name.
static long parse_remote(const char *text, struct reference *out)
{
	bool is_name = isalnum((unsigned char)*text) || *text == '[';
	for (const char *at = text; *at; at++)
		is_name &= isalnum((unsigned char)*at) || strchr("._-/:@[]", *at);
	if (!is_name || strstr(text, ".tar") == text + strlen(text) - strlen(".tar")) {
		log_error("'%s' is no image's name; for a file, give oci:DIR, oci-archive:FILE or "
			  "docker-archive:FILE",
			  out->text);
		return -EINVAL;
	}
	const char *digest = strchrnul(text, '@');
	char *name = lasting_printf("%.*s", (int)(digest - text), text);
	char *tag = strchr(strrchr(name, '/') ?: name, ':');
	if (tag && *digest) // which then decides alone
		*tag = '\0';
	out->name = lasting_printf("%s%s", name, tag || *digest ? digest : ":latest");
	return 0;
}

long reference_parse(const char *text, struct reference *out)
{
	*out = (struct reference){ FROM_REGISTRY, text };
	const char *rest = text;
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (strncmp(text, prefixes[i], strlen(prefixes[i])) == 0) {
			out->transport = (enum transport)i;
			rest = text + strlen(prefixes[i]);
		}
	}
	return out->transport == FROM_REGISTRY ? parse_remote(rest, out) : parse_local(rest, out);
}
