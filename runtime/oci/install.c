// install: what an engine's configuration needs in order to use picket.
#include <fcntl.h>
#include <libgen.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/commands.h"
#include "runtime/support/field.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

enum { FLAG_WRITE = FLAG_OWN };

struct installation {
	json_object *binary; // its path, since TOML quotes as JSON does
	const char *file;    // NULL if the entry is only printed
	const char *old;     // the file's text, which is empty if there is none
};

static bool has_line(const char *text, const char *pattern)
{
	regex_t compiled;
	CHECK(regcomp(&compiled, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB) == 0);
	bool found = regexec(&compiled, text, 0, NULL, 0) == 0;
	regfree(&compiled);
	return found;
}

// Each of these gives the file's new text, or NULL once it has logged why there can be none.

static const char *for_containerd(const struct installation *at)
{
	const char *old = *at->old || !at->file ? at->old : "version = 2\n";
	if (has_line(old, "^[^#]*runtimes\\.\"?picket\"?]")) {
		log_warning("%s has an entry for picket already, which is left as it is", at->file);
		return old;
	}
	if (at->file && !has_line(old, "^\\s*version *= *[2-9]")) {
		log_error("%s needs the line `version = 2` or a later one", at->file);
		return NULL;
	}
	const char *table = has_line(old, "^\\s*version *= *[3-9]")
				    ? "plugins.\"io.containerd.cri.v1.runtime\".containerd.runtimes"
				    : "plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes";
	const char *shim = "runtime_type = \"io.containerd.runc.v2\"";
	// A file that lists any runtime loses the default one.
	if (at->file && !has_line(old, "^[^#]*\\.runtimes\\."))
		old = lasting_printf("%s\n[%s.runc]\n%s\n", old, table, shim);
	return lasting_printf("%s%s[%s.picket]\n%s\npod_annotations = [\"picket.flag.*\"]\n"
			      "options = { BinaryName = %s, Root = \"/run/picket\" }\n",
			      old, *old ? "\n" : "", table, shim, json_readable(at->binary));
}

static const char *for_docker(const struct installation *at)
{
	struct field daemon = *at->old ? field_read_file(at->file)
				       : (struct field){ json_object_new_object(), "daemon.json:" };
	field_keys(field_member(field_at(daemon, "runtimes"), "picket")); // checks the types
	put_member(put_object(put_object(daemon.value, "runtimes"), "picket"), "path", at->binary);
	if (at->file)
		fprintf(stderr,
			"picket: docker build still uses the host's kernel, unless dockerd 25 or "
			"later has DOCKER_BUILDKIT_RUNC_COMMAND=%s in its environment\n",
			json_object_get_string(at->binary));
	return lasting_printf("%s\n", json_readable(daemon.value));
}

// For the two that have a file to themselves.
static const char *in_own_file(const struct installation *at, const char *text)
{
	int len = 0; // of an entry for Podman, whatever binary it names
	sscanf(at->old, "[engine.runtimes] picket = [%*[^]]] %n", &len);
	if (!at->old[len] || strcmp(at->old, text) == 0)
		return text;
	log_error("%s is not picket's, and would be replaced whole", at->file);
	return NULL;
}

static const char *for_podman(const struct installation *at)
{
	const char *entry =
		lasting_printf("[engine.runtimes]\npicket = [%s]\n", json_readable(at->binary));
	return in_own_file(at, entry);
}

static const char *for_kubernetes(const struct installation *at)
{
	return in_own_file(at, "apiVersion: node.k8s.io/v1\n"
			       "kind: RuntimeClass\n"
			       "metadata:\n"
			       "  name: picket\n"
			       "handler: picket\n"
			       "overhead:\n"
			       "  podFixed:\n"
			       "    memory: 16Mi\n"
			       "scheduling:\n"
			       "  nodeSelector:\n"
			       "    picket/runtime: \"true\"\n");
}

static const struct engine {
	const char *name, *usual_file;
	const char *(*text)(const struct installation *at);
} engines[] = {
	{ "containerd", "/etc/containerd/config.toml", for_containerd },
	{ "docker", "/etc/docker/daemon.json", for_docker },
	{ "podman", "/etc/containers/containers.conf.d/picket.conf", for_podman },
	{ "kubernetes", "runtimeclass.yaml", for_kubernetes },
};

static long read_text(const char *path, const char **out)
{
	FILE *file = fopen(path, "re");
	if (!file)
		return errno == ENOENT ? 0 : -errno;
	char *text = NULL;
	ssize_t len = getdelim(&text, &(size_t){ 0 }, '\0', file);
	long result = ferror(file) ? -errno : len > 0 && strlen(text) != (size_t)len ? -EILSEQ : 0;
	fclose(file);
	if (len > 0)
		*out = lasting_printf("%s", text);
	free(text);
	return result;
}

static long replace_text(const char *path, const char *text)
{
	struct stat old = { .st_mode = 0644, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1 };
	if (stat(path, &old) < 0)
		mkdir(dirname(lasting_printf("%s", path)), 0755);
	char *next = lasting_printf("%s.XXXXXX", path);
	OWNED_FD fd = { (int)TRY(HOST(mkstemp(next))) };
	if (fchown(fd.raw, old.st_uid, old.st_gid) == 0 &&
	    fchmod(fd.raw, old.st_mode & ACCESSPERMS) == 0 && dprintf(fd.raw, "%s", text) >= 0 &&
	    fsync(fd.raw) == 0 && rename(next, path) == 0)
		return 0;
	long result = -errno;
	unlink(next);
	return result;
}

long command_install(int argc, char **argv)
{
	static const struct option flags[] = { { "write", optional_argument, NULL, FLAG_WRITE },
					       { 0 } };
	const char *file = NULL;
	while (settings_next_flag(argc, argv, flags, true) != -1)
		file = optarg ?: "";
	const struct engine *engine = engines;
	while (argc - optind != 1 || strcmp(argv[optind], engine->name) != 0)
		if (++engine == engines + ARRAY_SIZE(engines))
			usage_error(
				"install needs one of containerd, docker, podman and kubernetes");
	const char *binary = realpath("/proc/self/exe", NULL);
	if (!binary)
		return log_failure(-errno, "cannot find picket's own path");

	struct installation at = { json_object_new_string(binary), .old = "" };
	if (file) {
		file = *file ? file : engine->usual_file;
		at.file = realpath(file, NULL) ?: file; // so that a symlink stays one
		TRY(log_failure(read_text(at.file, &at.old), "cannot read %s", at.file));
	}
	const char *text = engine->text(&at);
	if (!text)
		return -EINVAL;
	if (!file)
		return fputs(text, stdout) < 0 ? -EIO : 0;
	return log_failure(replace_text(at.file, text), "cannot write %s", at.file);
}
