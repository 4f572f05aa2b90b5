// The journal's record of what requests have changed on the host.
#include <fcntl.h>

#include "base/journal.h"
#include "gofer/target.h"

static void note_path(enum journal_kind kind, const struct gofer_export *export, const char *path)
{
	const char *top = *path && strcmp(export->host_path, "/") == 0 ? "" : export->host_path;
	journal_note(kind, "%s%s%s", top, *path ? "/" : "", path);
}

static void note_descriptor(hostfd file)
{
	char path[HOST_PATH_SIZE];
	struct statx status;
	if (host_path_of(file, path) == 0 && status_at(file, "", &status) == 0 && status.stx_nlink)
		journal_note(JOURNAL_WRITTEN, "%s", path);
}

void note_change(const struct gofer_request *request, bool writes)
{
	enum gofer_op op = request->op;
	bool changes = op == GOFER_OPEN ? request->flags != O_RDONLY : writes && op != GOFER_SYNCFS;
	if (!changes || (op == GOFER_CREATE && request->flags & GOFER_CREATE_NAMELESS))
		return;
	bool by_name =
		op == GOFER_CREATE || op == GOFER_LINK || op == GOFER_REMOVE || op == GOFER_RENAME;
	if (request->fd && !by_name) {
		note_descriptor(*request->fd);
		return;
	}
	const struct gofer_export *export = &server.exports[request->export];
	if (op == GOFER_LINK || op == GOFER_RENAME)
		note_path(JOURNAL_WRITTEN, export, request->other);
	bool removes = op == GOFER_REMOVE || op == GOFER_RENAME;
	if (op != GOFER_LINK)
		note_path(removes ? JOURNAL_REMOVED : JOURNAL_WRITTEN, export, request->path);
}
