#include "runtime/do/decoys.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/lasting.h"
#include "runtime/unpack/draft.h"

struct decoy_text {
	struct source source;
	struct cursor rest;
};

static bool is_withheld(struct view *view, const char *path, struct stat *status)
{
	const struct place *place = view_place_of(view, path);
	return place && place->public_only && stat(path, status) == 0 &&
	       !(status->st_mode & S_IROTH);
}

static long take_text(struct source *source, void *out, int64_t len)
{
	return cur_bytes(&container_of(source, struct decoy_text, source)->rest, out, (size_t)len)
		       ?: len;
}

static long put_decoy(struct draft *draft, const char *path, const struct stat *real,
		      const char *text)
{
	struct tar_entry entry = { S_IFREG | (real->st_mode & ACCESSPERMS),
				   .gid = geteuid() == 0 ? real->st_gid : 0,
				   .mtime = { time(NULL) }, .size = (int64_t)strlen(text),
				   .path = path };
	if (!draft->root)
		TRY(draft_begin(draft));
	return draft_apply(
		draft, &entry,
		&(struct decoy_text){ { take_text }, cursor_of(text, strlen(text)) }.source);
}

// Every user, and no password.
static void describe_users(struct text *shadow)
{
	FILE *users = fopen("/etc/passwd", "re");
	char *line = NULL;
	for (size_t capacity = 0; users && getline(&line, &capacity, users) > 0;)
		if (strchr(line, ':'))
			text_printf(shadow, "%.*s:*:::::::\n", (int)strcspn(line, ":"), line);
	free(line);
	if (users)
		fclose(users);
}

static long put_decoys(struct view *view, struct draft *draft)
{
	struct stat real;
	if (is_withheld(view, "/etc/shadow", &real)) {
		TEXT(shadow, &kernel_account);
		describe_users(&shadow);
		TRY(put_decoy(draft, "/etc/shadow", &real, shadow.data ?: ""));
	}
	if (is_withheld(view, "/etc/sudoers", &real))
		TRY(put_decoy(draft, "/etc/sudoers", &real,
			      "root ALL=(ALL:ALL) ALL\n@includedir /etc/sudoers.d\n"));
	return draft->root ? draft_write_index(draft) : 0;
}

static long describe(struct view *view, struct container_spec *container)
{
	OWNED_FD index = HOSTFD_NONE;
	TRY(host_memfd("decoys", 0, &index));
	CLEANUP(draft_end) struct draft draft = { { index }, .keeps_whiteouts = true };
	TRY(put_decoys(view, &draft));
	size_t size = output_end(&draft.output);
	container->decoys = lasting_array(size, 1);
	container->decoys_len = (size_t)TRY(HOST(pread(index.raw, container->decoys, size, 0)));
	return 0;
}

long decoys_describe(struct view *view, struct container_spec *container)
{
	return log_failure(describe(view, container), "cannot make a blank /etc/shadow");
}
