#include "runtime/changes/patch.h"

#include <sha1.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/log.h"
#include "runtime/changes/on_host.h"
#include "runtime/changes/visible.h"
#include "runtime/support/lasting.h"

enum { SNIFFED_BYTES = 8000, BYTES_IN_A_LINE = 52 }; // both are git's

struct version {
	mode_t mode; // git's, or 0 if there is no file
	struct cursor data;
};

static bool looks_binary(struct cursor data)
{
	return data.left && memchr(data.at, '\0', MIN(data.left, (size_t)SNIFFED_BYTES));
}

static const char *object_name(struct version version)
{
	char *name = lasting_array(SHA1_DIGEST_STRING_LENGTH, 1);
	if (!version.mode)
		return memset(name, '0', SHA1_DIGEST_STRING_LENGTH - 1);
	const char *header = lasting_printf("blob %zu", version.data.left);
	SHA1_CTX sum;
	SHA1Init(&sum);
	SHA1Update(&sum, (const uint8_t *)header, strlen(header) + 1);
	SHA1Update(&sum, version.data.at, version.data.left);
	return SHA1End(&sum, name);
}

static void put_base85_line(FILE *out, const uint8_t *bytes, size_t len)
{
	static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
				     "abcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
	fputc(digits[9 + len], out); // the letters say 1 to 52
	for (size_t at = 0; at < len; at += sizeof(uint32_t)) {
		uint32_t group = 0;
		memcpy(&group, bytes + at, MIN(len - at, sizeof group));
		group = be32toh(group);
		char five[5];
		for (size_t i = sizeof five; i-- > 0; group /= 85)
			five[i] = digits[group % 85];
		fwrite(five, 1, sizeof five, out);
	}
	fputc('\n', out);
}

static long put_literal(FILE *out, struct cursor data)
{
	uLongf len = compressBound(data.left);
	SCRATCH uint8_t *packed = mem_alloc_raw(&kernel_account, len);
	if (!packed || compress2(packed, &len, data.at, data.left, Z_BEST_SPEED) != Z_OK)
		return log_failure(-ENOMEM, "cannot make a binary patch");
	fprintf(out, "GIT binary patch\nliteral %zu\n", data.left);
	for (size_t at = 0; at < len; at += BYTES_IN_A_LINE)
		put_base85_line(out, packed + at, MIN(len - at, (size_t)BYTES_IN_A_LINE));
	fputc('\n', out);
	return 0;
}

static void put_header(FILE *out, const char *name, struct version old, struct version now)
{
	fprintf(out, "diff --git %s %s\n", name_quoted("a/", name), name_quoted("b/", name));
	if (!old.mode || !now.mode)
		fprintf(out, "%s file mode %o\n", now.mode ? "new" : "deleted",
			old.mode | now.mode);
	else if (old.mode != now.mode)
		fprintf(out, "old mode %o\nnew mode %o\n", old.mode, now.mode);
}

static void free_text(char **text)
{
	free(*text);
}

static long put_versions(struct patch *patch, const char *name, struct version old,
			 struct version now)
{
	FILE *out = patch->out;
	if (old.data.left == now.data.left &&
	    (!now.data.left || memcmp(old.data.at, now.data.at, now.data.left) == 0)) {
		put_header(out, name, old, now);
		return 0;
	}
	// A NUL that is put into a text must not hide the rest from its reviewer.
	bool is_binary = MAX(old.data.left, now.data.left) > TEXT_BYTES_MAX ||
			 (looks_binary(old.data.left ? old.data : now.data) &&
			  (!now.data.left || looks_binary(now.data)));
	patch->is_binary |= is_binary;
	CLEANUP(free_text) char *hunks = NULL;
	size_t len = 0;
	if (!is_binary) {
		FILE *memory = open_memstream(&hunks, &len);
		long result = memory ? line_diff(old.data, now.data, memory, &patch->lines) : 0;
		if (!memory || ferror(memory) | fclose(memory))
			return log_failure(-ENOMEM, "%s", name_escaped(name));
		TRY(result);
	}
	bool is_plain = !is_binary && lines_are_visible(hunks, len);
	if (!is_binary && !is_plain) {
		fprintf(out, "# %s has characters that cannot be shown, which are \\xNN here:\n",
			name_quoted("", name));
		lines_put_escaped(out, "# ", hunks, len);
	}
	put_header(out, name, old, now);
	if (is_plain) {
		fprintf(out, "--- %s\n+++ %s\n", old.mode ? name_quoted("a/", name) : "/dev/null",
			now.mode ? name_quoted("b/", name) : "/dev/null");
		fwrite(hunks, 1, len, out);
	} else if (patch->is_for_reading) {
		fprintf(out, "Binary patch, from %zu to %zu bytes\n", old.data.left, now.data.left);
	} else {
		fprintf(out, "index %s..%s\n", object_name(old), object_name(now));
		TRY(put_literal(out, now.data));
	}
	return 0;
}

long patch_put(struct patch *patch, const struct change *change)
{
	*patch = (struct patch){ patch->out, patch->is_for_reading };
	struct version old = { git_mode_of(change->old.st_mode) }, none = { 0 };
	struct version now = { git_mode_of(change->mode), cursor_of(change->data, change->size) };
	size_t old_size = old.mode ? (size_t)change->old.st_size : 0;
	if (MAX(old_size, change->size) > PATCHED_BYTES_MAX) {
		log_error("%s: a patch cannot hold more than 1 GiB of a file; name other paths",
			  name_escaped(change->name));
		return -EFBIG;
	}
	SCRATCH char *old_data = NULL;
	if (old.mode)
		TRY(log_failure(on_host_read(change->path, &change->old, &old_data), "%s",
				name_escaped(change->name)));
	old.data = cursor_of(old_data, old_size);
	if (S_ISDIR(change->mode) || S_ISDIR(change->old.st_mode))
		fprintf(patch->out, "# %s directory %s\n",
			S_ISDIR(change->mode) ? "new" : "deleted", name_quoted("", change->name));
	if (old.mode && now.mode && S_ISLNK(old.mode) != S_ISLNK(now.mode))
		return put_versions(patch, change->name, old, none)
			       ?: put_versions(patch, change->name, none, now);
	return old.mode || now.mode ? put_versions(patch, change->name, old, now) : 0;
}
