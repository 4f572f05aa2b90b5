#include "runtime/do/hidden_list.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "runtime/changes/on_host.h"
#include "runtime/do/places.h"
#include "runtime/support/lasting.h"
#include "sentry/layer/transfer.h"

#define NEXT_LIST HIDDEN_LIST ".next"

static long read_list(const char *path, struct text *out)
{
	struct stat status;
	long result = on_host_status(path, &status);
	if (result < 0)
		return result == -ENOENT ? 0 : result;
	if (!S_ISREG(status.st_mode) || status.st_size > (off_t)VIEW_HIDDEN_MAX * ABI_PATH_MAX)
		return -EBADMSG;
	SCRATCH char *data = NULL;
	TRY(on_host_read(path, &status, &data));
	size_t len = (size_t)status.st_size, count = 0;
	if (len && data[len - 1])
		return -EBADMSG;
	for (const char *at = data; at < data + len; at += strlen(at) + 1)
		if (!*at || !item_path_is_plain(at) || strlen(at) >= ABI_PATH_MAX)
			return -EBADMSG;
		else if (++count > 2UL * VIEW_HIDDEN_MAX)
			return -E2BIG;
	text_append(out, data, len);
	return out->failed ? -ENOMEM : 0;
}

static bool is_hidden_itself(const struct view *view, const char *path)
{
	return strcmp(hidden_holding(view, path) ?: "", path) == 0;
}

static long replace_list(const char *directory, const struct text *list)
{
	if (list->failed)
		return -ENOMEM;
	OWNED_FD at = { (int)TRY(open_without_symlinks(directory, O_PATH | O_DIRECTORY)) };
	unlinkat(at.raw, NEXT_LIST, 0);
	OWNED_FD file = { (int)TRY(
		HOST(openat(at.raw, NEXT_LIST, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666))) };
	long result = write_all(file, list->data, list->len) ?: HOST(fsync(file.raw)) ?: HOST(renameat(at.raw, NEXT_LIST, at.raw, HIDDEN_LIST));
	if (result < 0)
		unlinkat(at.raw, NEXT_LIST, 0);
	return result;
}

long hidden_list_extend(const char *directory, const struct view *view)
{
	const char *path = lasting_printf("%s/" HIDDEN_LIST, directory);
	TEXT(old, &kernel_account);
	TEXT(list, &kernel_account);
	TRY(log_failure(read_list(path, &old), "%s", path));
	for (char *const *at = view->hidden; *at; at++)
		if ((*at)[1])
			text_append(&list, *at, strlen(*at) + 1);
	// What has gone is forgotten, or the reports of many runs would fill the list.
	for (size_t at = 0; at < old.len; at += strlen(old.data + at) + 1)
		if (!is_hidden_itself(view, old.data + at) &&
		    on_host_status(old.data + at, &(struct stat){ 0 }) != -ENOENT)
			text_append(&list, old.data + at, strlen(old.data + at) + 1);
	if (list.len == old.len && (!list.len || memcmp(list.data, old.data, list.len) == 0))
		return 0;
	return log_failure(replace_list(directory, &list), "%s", path);
}

long hidden_list_apply(const char *directory, struct view *view)
{
	const char *path = lasting_printf("%s/" HIDDEN_LIST, directory);
	TEXT(list, &kernel_account);
	TRY(log_failure(read_list(path, &list), "%s", path));
	for (size_t at = 0; at < list.len; at += strlen(list.data + at) + 1) {
		const char *hidden = list.data + at;
		// The host may have put a link in its place since, or on its way.
		struct stat status = { 0 };
		long found = on_host_status(hidden, &status);
		bool is_needless = (found < 0 && found != -ENOENT) || S_ISLNK(status.st_mode) ||
				   is_hidden_itself(view, hidden);
		PLACE_FOR_EACH(place, view)
			is_needless |= place->host_path && strcmp(place->host_path, hidden) == 0;
		if (!is_needless)
			TRY(view_add_hidden(view, lasting_printf("%s", hidden)));
	}
	return 0;
}
