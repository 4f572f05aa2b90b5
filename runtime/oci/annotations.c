// Trust: whoever may start a pod writes its annotations, so none may name a path of the host's or
//        share its network. One that the node lists, such as `egress`, replaces the node's value.
#include "runtime/oci/annotations.h"

#include <string.h>

#include "base/log.h"
#include "runtime/flags/settings.h"
#include "runtime/support/lasting.h"

#define POSSIBLE \
	"allow-suid,debug,egress,fast-path,host-uds,net-raw,network,overlay2,platform,strace"

static bool is_listed(const char *list, const char *name)
{
	return !strchr(name, ',') &&
	       strstr(lasting_printf(",%s,", list), lasting_printf(",%s,", name));
}

static void check_pod_flags(void)
{
	for (char *rest = lasting_printf("%s", settings.pod_flags ?: ""), *name;
	     (name = strsep(&rest, ","));)
		if (*name && !is_listed(POSSIBLE, name))
			usage_error("--pod-flags may list " POSSIBLE ", but not '%s'", name);
}

static const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static void apply(struct field annotation, const char *name)
{
	const char *value = field_string(annotation, "");
	if ((strcmp(name, "network") == 0 && strcmp(value, "host") == 0) ||
	    (strcmp(name, "overlay2") == 0 && strchr(value, '/')))
		field_refuse(annotation, "is '%s', which only the node's settings may say", value);
	settings_apply(lasting_printf("%s", annotation.name), name, value);
}

void annotations_apply(struct field annotations)
{
	check_pod_flags();
	for (char **key = field_keys(annotations); *key; key++) {
		const char *ours = after(*key, "picket.flag.");
		const char *name = ours ?: after(*key, "dev.gvisor.flag.");
		if (!name)
			continue;
		struct field annotation = field_member(annotations, *key);
		if (*name && is_listed(settings.pod_flags ?: "", name))
			apply(annotation, name);
		else if (ours)
			field_refuse(annotation, "sets a flag that --pod-flags does not list");
		else
			log_warning("%s is not applied: --pod-flags does not list it", *key);
	}
}
