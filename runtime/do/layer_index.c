#include "runtime/do/layer_index.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/store/store.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

#define KIND "layers-v1"
_Static_assert(UNPACKED_VERSION == 1, "KIND has the version");

static bool make_own(const char *path)
{
	struct stat status;
	make_parents(path, 0700);
	mkdir(path, 0700);
	return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
	       !(status.st_mode & (S_IWGRP | S_IWOTH)) && access(path, W_OK) == 0;
}

const char *layer_index_fallback(void)
{
	const char *parent = access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
	return lasting_printf("%s/picket-" KIND "-%u", realpath(parent, NULL) ?: parent, geteuid());
}

// A layer needs no home: a service or a CI job often has none that it can write.
static long choose_store(struct store *out)
{
	const char *top = store_top();
	out->path = lasting_printf("%s/" KIND, top ?: "");
	if (top && make_own(out->path))
		return 0;
	out->path = layer_index_fallback();
	if (make_own(out->path))
		return 0;
	log_error("there is no place to unpack a layer: set XDG_DATA_HOME to a directory of yours");
	return -EACCES;
}

// Any change to the archive changes it.
static const char *stamp_of(const struct stat *status)
{
	return lasting_printf("%lu %ld %ld.%09ld %ld.%09ld", status->st_ino, status->st_size,
			      status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
			      status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}

static long forget_the_gone(const struct store *store)
{
	struct store_name *names;
	for (long i = TRY(store_list_names(store, &names)); i-- > 0;) {
		struct stat status;
		if (lstat(names[i].name, &status) < 0 ||
		    strcmp(stamp_of(&status), names[i].stamp) != 0)
			TRY(store_remove_name(store, names[i].name));
	}
	return store_sweep(store);
}

// What was left out is told at every use.
static long add_tree(const struct store *store, const struct archive *archive,
		     const struct store_name *name, const struct held *draft)
{
	TEXT(warnings, &kernel_account);
	TEXT(facts, &kernel_account);
	TRY(unpack_layer(archive, draft->directory, &warnings));
	for (size_t at = 0; at < warnings.len; at += strlen(warnings.data + at) + 1)
		facts_add(&facts, "warning", warnings.data + at);
	return store_add_tree(store, draft, (struct facts){ facts.data, facts.len }, name);
}

static long unpack_once(const struct store *store, const struct archive *archive,
			const struct store_name *name, struct held *out, struct facts *facts)
{
	OWNED_FD lock = HOSTFD_NONE;
	TRY(store_create(store));
	TRY(store_lock(store, name->name, false, &lock));
	long result = store_find_tree(store, name->id, out, facts);
	if (result != -ENOENT)
		return result;
	TRY(forget_the_gone(store));
	struct held draft;
	TRY(store_begin_draft(store, &draft));
	result = add_tree(store, archive, name, &draft)
			 ?: store_find_tree(store, name->id, out, facts);
	hostfd_close(&draft.directory);
	if (result < 0)
		IGNORE(store_sweep(store));
	return result;
}

long layer_index_get(const struct archive *archive, const char *path, const char **out)
{
	struct store store;
	struct stat status;
	TRY(choose_store(&store));
	TRY(log_failure(HOST(fstat(archive->file.raw, &status)), "%s", path));
	struct store_name name = { path, .stamp = stamp_of(&status) };
	const char *key = lasting_printf("%s %s", name.stamp, path);
	name.id = sha256_of(key, strlen(key));
	struct held tree;
	struct facts facts;
	long result = store_find_tree(&store, name.id, &tree, &facts);
	TRY(result == -ENOENT ? unpack_once(&store, archive, &name, &tree, &facts) : result);
	for (char **warning = facts_list(facts, "warning"); *warning; warning++)
		log_warning("%s", *warning);
	*out = tree.path;
	return 0;
}
