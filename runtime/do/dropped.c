#include "runtime/do/dropped.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "runtime/support/given_path.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"
#include "sentry/layer/copies.h"

enum { PATIENCE_MILLISECONDS = 30000 };

static long ask(struct stand_in *stand_in, enum rpc_kind kind, const char *text)
{
	rpc_send_text(stand_in->sandbox.rpc, kind, 0, text);
	rpc_send(stand_in->sandbox.rpc, RPC_SYNC, 0);
	stand_in->count = 0;
	TRY(stand_in_await(stand_in, PATIENCE_MILLISECONDS));
	return MAX(stand_in->count, 0);
}

static bool writes_to_host(const struct view *view)
{
	for (size_t i = 0; i < view->place_count; i++)
		if (view->places[i].mount.writable)
			return true;
	return false;
}

// An outer directory's count includes an inner one's.
static bool is_counted_with_another(const struct view *view, const char *path)
{
	for (size_t i = 0; i < view->place_count; i++)
		if (view->places[i].is_cow &&
		    path_is_below(path, view->places[i].mount.destination))
			return true;
	return false;
}

static long count_under(struct stand_in *stand_in, const struct view *view, const char *directory,
			struct dropped *found)
{
	long count = is_counted_with_another(view, directory)
			     ? 0
			     : TRY(ask(stand_in, RPC_COUNT_CHANGES, directory));
	if (count && found->count)
		directory = lasting_printf("%s and %s", found->directory, directory);
	if (count)
		*found = (struct dropped){ directory, found->count + count };
	return 0;
}

long dropped_count(struct stand_in *stand_in, const struct do_options *options,
		   const char *host_cwd, struct dropped *out)
{
	const struct view *view = &options->view;
	struct dropped found = { 0 };
	bool has_removed = writes_to_host(view) && TRY(ask(stand_in, RPC_COUNT_REMOVALS, ""));
	long copies = has_removed ? TRY(ask(stand_in, RPC_COUNT_CHANGES, COPIES_DIRECTORY)) : 0;
	if (options->keep || options->state) {
		*out = (struct dropped){ .copies = copies,
					 .needs_saving = copies && !options->keep };
		return 0;
	}
	TRY(count_under(stand_in, view, host_cwd, &found));
	for (const struct place *at = view->places; at < view->places + view->place_count; at++)
		if (at->is_cow && !path_is_within(at->mount.destination, host_cwd))
			TRY(count_under(stand_in, view, at->mount.destination, &found));
	if (!found.count && options->cwd)
		TRY(count_under(stand_in, view, options->process.cwd, &found));
	// A file may as well have been moved to the home, or to any other place that is dropped.
	found.needs_saving = has_removed &&
			     (copies || found.count || TRY(ask(stand_in, RPC_COUNT_CHANGES, "/")));
	found.copies = copies;
	*out = found;
	return 0;
}

static const char *state_home(void)
{
	const char *named = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
	if (named && named[0] == '/')
		return named;
	return home && home[0] == '/' ? lasting_printf("%s/.local/state", home) : NULL;
}

static long begin_in(const char *prefix, struct new_layer *out)
{
	char day[16];
	struct tm local;
	strftime(day, sizeof day, "%F", localtime_r(&(time_t){ time(NULL) }, &local));
	char *path;
	TRY(given_path_resolve("--keep", lasting_printf("%s%s-XXXXXX", prefix, day), &path));
	make_parents(path, 0700);
	return mkdtemp(path) ? new_layer_begin(path, out) : -errno;
}

long dropped_layer_begin(struct new_layer *out)
{
	const char *top = state_home();
	if (top && begin_in(lasting_printf("%s/picket/saved/", top), out) == 0)
		return 0;
	return log_failure(begin_in("/var/tmp/picket-saved-", out),
			   "the program's writes cannot be saved");
}

void dropped_announce(const struct dropped *dropped, const char *layer,
		      const struct do_options *options)
{
	bool is_one = dropped->count == 1;
	// The first two even with --quiet, since nothing else leads there.
	if (layer && dropped->copies)
		log_warning("the program removed host files, so its writes are saved, with %ld "
			    "temporary %s under %s; reach them with --layer %s",
			    dropped->copies, dropped->copies == 1 ? "file" : "files",
			    COPIES_DIRECTORY, layer);
	else if (layer && dropped->needs_saving)
		log_warning("the program removed host files, so the writes that would have been "
			    "dropped are saved; reach them with --layer %s",
			    layer);
	else if (dropped->count && !options->quiet && !options->review)
		log_warning("dropped %ld %s under %s; keep %s with --rw PATH or --keep DIR",
			    dropped->count, is_one ? "change" : "changes", dropped->directory,
			    is_one ? "it" : "them");
}
