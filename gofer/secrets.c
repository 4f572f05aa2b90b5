#include "gofer/secrets.h"

// Caches the last directory that passed the check. Requests tend to stay in one directory, and the
// guest cannot change a mode in these exports, which are read-only.
static _Thread_local struct {
	uint32_t export;
	char path[ABI_PATH_MAX]; // with a final slash; it and all its ancestors are public
} latest;

bool is_secret(uint32_t export, mode_t mode)
{
	mode_t needed = S_ISDIR(mode) ? S_IROTH | S_IXOTH : S_IROTH;
	return export < server.export_count && server.exports[export].public_only &&
	       (mode & needed) != needed;
}

static long check_directory(uint32_t export, const char *path)
{
	struct statx status;
	TRY(status_at(server.roots[export], path, &status));
	return is_secret(export, status.stx_mode) ? -ENOENT : 0;
}

long secrets_check(uint32_t export, const char *path, size_t len, const struct target *found)
{
	if (!server.exports[export].public_only || !len)
		return 0;
	if (is_withheld(export, found->status.stx_mode) || len >= sizeof latest.path)
		return -ENOENT;
	if (latest.export != export || !latest.path[0])
		TRY(check_directory(export, ""));
	size_t same = 0;
	while (latest.export == export && same < len && latest.path[same] == path[same])
		same++;
	char parent[sizeof latest.path];
	size_t end = 0;
	for (size_t i = 0; i < len; i++) {
		parent[i] = '\0';
		if (path[i] == '/' && i >= same)
			TRY(check_directory(export, parent));
		parent[i] = path[i];
		end = path[i] == '/' ? i + 1 : end;
	}
	latest.export = export;
	*(char *)mempcpy(latest.path, parent, end) = '\0';
	return 0;
}
