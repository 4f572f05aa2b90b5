// diff and apply.
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/changes/apply.h"
#include "runtime/changes/from_sentry.h"
#include "runtime/changes/review.h"
#include "runtime/changes/show.h"
#include "runtime/files/commands.h"
#include "runtime/files/source.h"
#include "runtime/flags/settings.h"

enum { EXIT_NOT_APPLIED = 1 };
enum {
	FLAG_COW = FLAG_OWN,
	FLAG_HIDE,
	FLAG_RW_GIT,
	FLAG_STAT,
	FLAG_JSON,
	FLAG_FORCE,
	FLAG_REVIEW,
	FLAG_EXPECT,
};

#define SOURCE_FLAGS                                            \
	{ "cow", required_argument, NULL, FLAG_COW },           \
		{ "hide", required_argument, NULL, FLAG_HIDE }, \
	{                                                       \
		"rw-git", no_argument, NULL, FLAG_RW_GIT        \
	}

static const struct option diff_flags[] = {
	SOURCE_FLAGS,
	{ "stat", no_argument, NULL, FLAG_STAT },
	{ "json", no_argument, NULL, FLAG_JSON },
	{ 0 },
};

static const struct option apply_flags[] = {
	SOURCE_FLAGS,
	{ "force", no_argument, NULL, FLAG_FORCE },
	{ "review", no_argument, NULL, FLAG_REVIEW },
	{ "expect", required_argument, NULL, FLAG_EXPECT },
	{ 0 },
};

static struct {
	struct change_source source;
	struct changeset set;
	enum show_form form;
	bool forces, asks;
	const char *digest;
} the;

static long read_changes(int argc, char **argv, enum changes_request request)
{
	const struct option *flags = request == CHANGES_TO_APPLY ? apply_flags : diff_flags;
	the.form = isatty(STDOUT_FILENO) ? SHOW_READABLE : SHOW_PATCH;
	for (int flag; (flag = settings_next_flag(argc, argv, flags, true)) != -1;) {
		if (flag == FLAG_COW || flag == FLAG_HIDE)
			view_add_flag(&the.source.view, flag == FLAG_COW ? VIEW_COW : VIEW_HIDE,
				      optarg);
		if (flag == FLAG_STAT || flag == FLAG_JSON)
			the.form = flag == FLAG_STAT ? SHOW_STAT : SHOW_JSON;
		if (flag == FLAG_EXPECT)
			the.digest = optarg;
		the.source.view.writes_git |= flag == FLAG_RW_GIT;
		the.forces |= flag == FLAG_FORCE;
		the.asks |= flag == FLAG_REVIEW;
	}
	if (optind >= argc)
		usage_error("%s needs the name of a sandbox, or a directory of --state or --keep",
			    argv[0]);
	return source_read(&the.source, argv[optind], argv + optind + 1, request, &the.set);
}

long command_diff(int argc, char **argv)
{
	long result = read_changes(argc, argv, CHANGES_TO_SHOW);
	source_close(&the.source);
	TRY(result);
	signal(SIGPIPE, SIG_DFL);
	TRY(changeset_show(&the.set, the.form, stdout));
	if (the.form != SHOW_JSON)
		changeset_warn(&the.set);
	return 0;
}

static long may_apply(void)
{
	if (the.digest && strcmp(the.digest, changeset_digest(&the.set)) != 0) {
		log_error("nothing was applied: the changes are no longer those of --expect");
		return false;
	}
	if (the.asks && the.set.count)
		return review_ask(&the.set, HOSTFD_NONE);
	changeset_warn(&the.set);
	if (the.set.conflicts && !the.forces)
		log_error("nothing was applied; name other paths, or overwrite those with --force");
	return !the.set.conflicts || the.forces;
}

static long apply(int argc, char **argv)
{
	TRY(read_changes(argc, argv, CHANGES_TO_APPLY));
	if (!TRY(may_apply()))
		return EXIT_NOT_APPLIED;
	long result = changeset_apply(&the.set);
	hostfd rpc = the.source.sandbox.rpc;
	if (rpc.raw >= 0)
		TRY(changes_settle(rpc, &the.set));
	return result == -ESTALE ? EXIT_NOT_APPLIED : result;
}

long command_apply(int argc, char **argv)
{
	long result = apply(argc, argv);
	source_close(&the.source);
	return result;
}
