#include "runtime/image/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/flags/settings.h"
#include "runtime/image/pull.h"
#include "runtime/support/lasting.h"

static const char *escaped(const char *text)
{
	char *out = lasting_array(strlen(text) + 1, ESCAPED_BYTE_MAX);
	log_escape(out, text);
	return out;
}

static const char *size_of(const struct store *store, const char *id)
{
	struct held image;
	struct facts facts;
	if (store_find_tree(store, id, &image, &facts) < 0)
		return "-";
	hostfd_close(&image.directory);
	double size = strtod(facts_get(facts, "size"), NULL) / 1024;
	const char *unit = "KMGT";
	for (; size >= 1000 && unit[1]; unit++)
		size /= 1024;
	return lasting_printf("%.*f%c", size < 10, size, *unit);
}

static long list(bool quiet)
{
	struct store store;
	TRY(store_open(IMAGE_STORE, &store));
	struct store_name *names;
	long count = TRY(store_list_names(&store, &names));
	if (!quiet)
		printf("%-12s  %5s  %s\n", "ID", "SIZE", "NAME");
	for (long i = 0; i < count; i++) {
		if (!quiet)
			printf("%.12s  %5s  ", names[i].id, size_of(&store, names[i].id));
		puts(escaped(names[i].name));
	}
	return log_failure(HOST(fflush(stdout)), "cannot print the list");
}

static long pull(const char *text, bool quiet)
{
	struct image image;
	TRY(image_pull(text, quiet, &image));
	hostfd_close(&image.held.directory);
	return log_failure(HOST(dprintf(STDOUT_FILENO, "%.12s\n", image.id)),
			   "cannot print its id");
}

static long remove_name(const struct store *store, const char *name)
{
	OWNED_FD lock = HOSTFD_NONE;
	TRY(store_lock(store, name, false, &lock));
	return store_remove_name(store, name);
}

// A name as `ls` prints it may no longer be what its path resolves to.
static long remove_image(const char *text)
{
	struct store store;
	TRY(store_open(IMAGE_STORE, &store));
	struct store_name *names;
	struct reference reference = { .name = text };
	if (store_find_name(&store, text, &(struct store_name){ 0 }) < 0)
		TRY(reference_parse(text, &reference));
	bool is_found = false;
	for (long i = TRY(store_list_names(&store, &names)); i-- > 0;) {
		if (strcmp(names[i].name, reference.name) == 0 ||
		    image_id_matches(names[i].id, text)) {
			TRY(remove_name(&store, names[i].name));
			is_found = true;
		}
	}
	if (is_found || access(store.path, F_OK) == 0)
		TRY(store_sweep(&store));
	if (!is_found)
		log_error("%s: no such image; picket image ls lists them", text);
	return is_found ? 0 : -ENOENT;
}

long command_image(int argc, char **argv)
{
	static const struct option flags[] = { { "quiet", no_argument, NULL, 'q' }, { 0 } };
	bool quiet = false;
	while (settings_next_flag(argc, argv, flags, true) != -1)
		quiet = true;
	const char *verb = optind < argc ? argv[optind++] : "";
	if (strcmp(verb, "ls") == 0) {
		if (optind < argc)
			usage_error("image ls takes no argument");
		return list(quiet);
	}
	bool pulls = strcmp(verb, "pull") == 0;
	if (!pulls && strcmp(verb, "rm") != 0)
		usage_error("image needs ls, pull or rm");
	if (optind >= argc)
		usage_error("image %s needs an image", verb);
	long result = 0;
	for (char **text = argv + optind; *text; text++)
		if ((pulls ? pull(*text, quiet) : remove_image(*text)) < 0)
			result = -ECANCELED;
	return result;
}
