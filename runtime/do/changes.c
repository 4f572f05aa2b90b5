#include "runtime/do/changes.h"

#include <unistd.h>

#include "runtime/changes/apply.h"
#include "runtime/changes/from_sentry.h"
#include "runtime/changes/review.h"
#include "runtime/do/git.h"
#include "runtime/do/places.h"
#include "runtime/support/lasting.h"

static bool shows_working_directory(struct view *view, const char *cwd)
{
	const struct place *place = view->has_image ? NULL : view_place_of(view, cwd);
	return cwd[1] && place && place->mount.host == HOST_OVERLAY;
}

struct scope scope_of_view(struct view *view)
{
	const char *cwd = getcwd(NULL, 0) ?: "/";
	struct scope scope = { lasting_array(view->place_count + 1, sizeof *scope.places),
			       .hidden = (const char *const *)view->hidden, view->homes,
			       .writes_git = view->writes_git };
	if (shows_working_directory(view, cwd))
		scope.places[scope.place_count++] = (struct scope_place){ cwd, cwd };
	bool has_cwd = scope.place_count;
	PLACE_FOR_EACH(place, view) {
		const char *path = place->mount.destination;
		if (!has_cwd || strcmp(path, cwd) != 0)
			scope.places[scope.place_count++] = (struct scope_place){
				path, place->is_cow && place->host_path[1] ? place->host_path : NULL
			};
	}
	const char **tops = lasting_array(scope.place_count + 1, sizeof *tops), **end = tops;
	for (size_t i = 0; i < scope.place_count; i++)
		end += (*end = scope.places[i].host_path) != NULL;
	scope.top = cwd;
	scope.git_directories = git_directories_of(tops);
	IGNORE(scope_select(&scope, NULL));
	return scope;
}

long review_prepare(hostfd rpc, struct do_options *options, struct changeset *set)
{
	set->scope = scope_of_view(&options->view);
	TRY(changes_fetch(rpc, CHANGES_TO_SHOW, set));
	TRY(changeset_compare(set));
	if (!set->count)
		changeset_warn(set);
	return set->count > 0;
}

long review_conclude(struct changeset *set, hostfd signals)
{
	return TRY(review_ask(set, signals)) ? changeset_apply(set) : 0;
}
