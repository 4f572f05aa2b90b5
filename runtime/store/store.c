#include "runtime/store/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/flags/accounts.h"
#include "runtime/support/given_path.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

#define FACTS "facts"

enum { ID_DIGITS = 64, WALK_DESCRIPTORS = 8, BLOCK_BYTES = 512 };

const char *sha256_of(const char *bytes, size_t len)
{
	return SHA256Data((const uint8_t *)bytes, len, lasting_array(ID_DIGITS + 1, 1));
}

const char *store_top(void)
{
	const char *data = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
	if (!data || data[0] != '/') {
		home = home && home[0] == '/' ? home : accounts_home_of("/", geteuid());
		data = home ? lasting_printf("%s/.local/share", home) : NULL;
	}
	char *real;
	return data && resolve_path(lasting_printf("%s/picket/store", data), &real) == 0 ? real
											 : NULL;
}

static char *path_in(const struct store *store, const char *folder, const char *name)
{
	return lasting_printf("%s/%s/%s", store->path, folder, name);
}

static const char *path_of_name(const struct store *store, const char *name)
{
	return path_in(store, "names", sha256_of(name, strlen(name)));
}

static long explain(const struct store *store, long result)
{
	return log_failure(result, "cannot write the store %s", store->path);
}

// Its owner could put any program in the place of ours.
static long check_owner(const struct store *store)
{
	struct stat status;
	if (stat(store->path, &status) < 0 || status.st_uid == geteuid())
		return 0;
	log_error("the store %s is another user's; set XDG_DATA_HOME", store->path);
	return -EPERM;
}

long store_open(const char *kind, struct store *out)
{
	const char *top = store_top();
	if (!top) {
		log_error("there is no place for the store: set XDG_DATA_HOME to a directory of "
			  "yours");
		return -EINVAL;
	}
	out->path = lasting_printf("%s/%s", top, kind);
	return check_owner(out);
}

long store_create(const struct store *store)
{
	static const char *const folders[] = { "", "drafts", "trees", "names" };
	make_parents(store->path, 0700);
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (mkdir(path_in(store, folders[i], ""), 0700) < 0 && errno != EEXIST)
			return explain(store, -errno);
	return check_owner(store);
}

static long lock_byte(const struct store *store, off_t byte, hostfd *out)
{
	const char *path = lasting_printf("%s/lock", store->path);
	OWNED_FD file = { (int)TRY(HOST(open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600))) };
	TRY(HOST(fcntl(file.raw, F_OFD_SETLKW, &(struct flock){ F_WRLCK, SEEK_SET, byte, 1 })));
	*out = hostfd_move(&file);
	return 0;
}

static long lock_whole(const struct store *store, hostfd *out)
{
	return lock_byte(store, 0, out);
}

long store_lock(const struct store *store, const char *name, bool is_id, hostfd *out)
{
	off_t hash = strtol(lasting_printf("%.15s", sha256_of(name, strlen(name))), NULL, 16);
	return explain(store, lock_byte(store, 1 + 2 * hash + is_id, out));
}

static long read_facts(const char *path, struct facts *out)
{
	OWNED_FD file = { (int)TRY(HOST(open(path, O_RDONLY | O_CLOEXEC))) };
	return facts_read(file, out);
}

// The sticky bit keeps systemd-tmpfiles off it, as off the rest of a tree.
static long write_facts(const char *path, const struct text *facts)
{
	int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;
	OWNED_FD file = { (int)TRY(HOST(open(path, flags, S_ISVTX | 0600))) };
	TRY(facts_write(file, facts));
	return HOST(fsync(file.raw));
}

static long sync_directory(const char *path)
{
	OWNED_FD directory = { (int)TRY(HOST(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC))) };
	return HOST(fsync(directory.raw));
}

// One that is damaged counts as absent, and the next pull replaces it.
static long read_name(const char *path, struct store_name *out)
{
	struct facts facts;
	long result = read_facts(path, &facts);
	if (result < 0)
		return result == -ENOENT ? result : log_failure(result, "%s", path);
	*out = (struct store_name){ facts_get(facts, "name"), facts_get(facts, "id"),
				    facts_get(facts, "stamp") };
	return strspn(out->id, "0123456789abcdef") == ID_DIGITS && !out->id[ID_DIGITS] ? 0
										       : -ENOENT;
}

long store_find_name(const struct store *store, const char *name, struct store_name *out)
{
	return read_name(path_of_name(store, name), out);
}

static int is_entry(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

// Ends with NULL.
static long list_folder(const struct store *store, const char *folder, char ***out)
{
	struct dirent **entries = NULL;
	const char *path = path_in(store, folder, "");
	long count = HOST(scandir(path, &entries, is_entry, NULL));
	count = count == -ENOENT ? 0 : TRY(log_failure(count, "cannot list %s", path));
	*out = lasting_array((size_t)count + 1, sizeof **out);
	for (long i = 0; i < count; i++) {
		(*out)[i] = path_in(store, folder, entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return count;
}

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct store_name *)a)->name, ((const struct store_name *)b)->name);
}

long store_list_names(const struct store *store, struct store_name **out)
{
	char **paths;
	*out = lasting_array((size_t)TRY(list_folder(store, "names", &paths)), sizeof **out);
	size_t count = 0;
	for (; *paths; paths++) {
		long result = read_name(*paths, &(*out)[count]);
		if (result != -ENOENT)
			count += TRY(result) == 0;
	}
	qsort(*out, count, sizeof **out, by_name);
	return (long)count;
}

// -ENOENT also if a sweep took it while we waited.
static long hold(const char *path, int how, struct held *out)
{
	OWNED_FD directory = { (int)TRY(HOST(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC))) };
	TRY(HOST(flock(directory.raw, how)));
	struct stat ours, named;
	TRY(HOST(fstat(directory.raw, &ours)));
	TRY(HOST(stat(path, &named)));
	if (ours.st_ino != named.st_ino)
		return -ENOENT;
	*out = (struct held){ path, hostfd_move(&directory) };
	return 0;
}

long store_find_tree(const struct store *store, const char *id, struct held *out,
		     struct facts *facts)
{
	const char *path = path_in(store, "trees", id);
	long result = hold(path, LOCK_SH, out);
	if (result < 0)
		return result == -ENOENT ? result : log_failure(result, "%s", path);
	if (read_facts(lasting_printf("%s/" FACTS, path), facts) == 0 && *facts_get(*facts, "size"))
		return 0;
	hostfd_close(&out->directory);
	log_error("%s is damaged; remove it, and it will be unpacked anew", path);
	return -EBADMSG;
}

static long begin_draft(const struct store *store, struct held *out)
{
	OWNED_FD lock = HOSTFD_NONE;
	TRY(lock_whole(store, &lock));
	char *path = path_in(store, "drafts", "XXXXXX");
	return mkdtemp(path) ? hold(path, LOCK_SH, out) : -errno;
}

long store_begin_draft(const struct store *store, struct held *out)
{
	return explain(store, begin_draft(store, out));
}

static long add_name_locked(const struct store *store, const struct store_name *name)
{
	TEXT(facts, &kernel_account);
	facts_add(&facts, "name", name->name);
	facts_add(&facts, "stamp", name->stamp);
	facts_add(&facts, "id", name->id);
	const char *next = lasting_printf("%s/next-name", store->path);
	TRY(write_facts(next, &facts));
	TRY(HOST(rename(next, path_of_name(store, name->name))));
	return sync_directory(path_in(store, "names", ""));
}

long store_add_name(const struct store *store, const struct store_name *name)
{
	OWNED_FD lock = HOSTFD_NONE;
	TRY(explain(store, lock_whole(store, &lock)));
	return explain(store, add_name_locked(store, name));
}

static int64_t bytes_counted;

static int count_bytes(const char *path, const struct stat *status, int type, struct FTW *at)
{
	bytes_counted += type == FTW_NS ? 0 : status->st_blocks * BLOCK_BYTES;
	return 0;
}

static long add_tree(const struct store *store, const struct held *draft, struct facts facts,
		     const char *id)
{
	bytes_counted = 0;
	TRY(HOST(nftw(draft->path, count_bytes, WALK_DESCRIPTORS, FTW_PHYS)));
	TEXT(all, &kernel_account);
	text_append(&all, facts.bytes, facts.len);
	// Last, so that it also tells that the file is whole.
	facts_add(&all, "size", lasting_printf("%ld", bytes_counted));
	TRY(write_facts(lasting_printf("%s/" FACTS, draft->path), &all));
	TRY(HOST(syncfs(draft->directory.raw)));
	OWNED_FD lock = HOSTFD_NONE;
	TRY(lock_whole(store, &lock));
	TRY(HOST(rename(draft->path, path_in(store, "trees", id))));
	return sync_directory(path_in(store, "trees", ""));
}

long store_add_tree(const struct store *store, const struct held *draft, struct facts facts,
		    const struct store_name *name)
{
	TRY(explain(store, add_tree(store, draft, facts, name->id)));
	return store_add_name(store, name);
}

long store_remove_name(const struct store *store, const char *name)
{
	if (unlink(path_of_name(store, name)) < 0 && errno != ENOENT)
		return explain(store, -errno);
	return explain(store, sync_directory(path_in(store, "names", "")));
}

static bool is_named(const char *path, const struct store_name *names, long count)
{
	for (long i = 0; i < count; i++)
		if (strcmp(names[i].id, strrchr(path, '/') + 1) == 0)
			return true;
	return false;
}

// The new name has the inode's number, so that it is free.
static long discard_unused_trees(const struct store *store)
{
	struct store_name *names;
	long count = TRY(store_list_names(store, &names));
	char **paths;
	for (TRY(list_folder(store, "trees", &paths)); *paths; paths++) {
		struct held tree;
		if (is_named(*paths, names, count) || hold(*paths, LOCK_EX | LOCK_NB, &tree) < 0)
			continue;
		OWNED_FD directory = tree.directory;
		struct stat status;
		TRY(explain(store, HOST(fstat(directory.raw, &status))));
		const char *to = path_in(store, "drafts", lasting_printf("old-%lu", status.st_ino));
		TRY(explain(store, HOST(rename(*paths, to))));
		TRY(explain(store, sync_directory(path_in(store, "trees", ""))));
	}
	return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *at)
{
	return remove(path);
}

long store_sweep(const struct store *store)
{
	OWNED_FD lock = HOSTFD_NONE;
	TRY(explain(store, lock_whole(store, &lock)));
	TRY(discard_unused_trees(store));
	char **paths;
	TRY(list_folder(store, "drafts", &paths));
	hostfd_close(&lock); // each of them is held by now, or never will be
	for (; *paths; paths++) {
		struct held draft;
		if (hold(*paths, LOCK_EX | LOCK_NB, &draft) < 0)
			continue;
		OWNED_FD directory = draft.directory;
		// A writer that was killed may still be adding files. The next sweep gets them.
		if (nftw(*paths, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS) < 0 &&
		    errno != ENOTEMPTY && errno != ENOENT)
			return explain(store, -errno);
	}
	return 0;
}
