// A name is reduced to its ASCII, in lower case, and a note of whether it had anything else.
#include "base/letter_case.h"

#include <string.h>

#include "base/abi.h"
#include "base/hash.h"

// Each entry is no shorter than what it becomes.
static const struct {
	const char *from, *to;
} folds[] = {
	// These have ASCII for their other case.
	{ "\u00df", "ss" }, { "\u1e9e", "ss" },	 { "\u0130", "i" },   { "\u0131", "i" },
	{ "\u017f", "s" },  { "\u212a", "k" },	 { "\ufb00", "ff" },  { "\ufb01", "fi" },
	{ "\ufb02", "fl" }, { "\ufb03", "ffi" }, { "\ufb04", "ffl" }, { "\ufb05", "st" },
	{ "\ufb06", "st" },
};

// Characters of no width, which HFS+ and some versions of ext4 skip. Gives the length, or 0.
static size_t ignorable_len(const uint8_t *at, size_t left)
{
	if (left >= 2 && at[0] == 0xc2 && at[1] == 0xad)
		return 2;
	uint32_t code = left >= 3 && (at[0] & 0xf0) == 0xe0
				? (at[0] & 0xfU) << 12 | (at[1] & 0x3fU) << 6 | (at[2] & 0x3fU)
				: 0;
	bool is_ignorable = (code >= 0x200b && code <= 0x200f) ||
			    (code >= 0x202a && code <= 0x202e) ||
			    (code >= 0x2060 && code <= 0x206f) ||
			    (code >= 0xfe00 && code <= 0xfe0f) || code == 0xfeff;
	return is_ignorable ? 3 : 0;
}

static size_t fold_one(const char *at, size_t left, char **out)
{
	for (size_t i = 0; i < ARRAY_SIZE(folds); i++) {
		size_t len = strlen(folds[i].from);
		if (len <= left && memcmp(at, folds[i].from, len) == 0) {
			*out = mempcpy(*out, folds[i].to, strlen(folds[i].to));
			return len;
		}
	}
	return ignorable_len((const uint8_t *)at, left);
}

static size_t reduce(const char *name, size_t len, char out[static ABI_NAME_MAX + 1])
{
	enum { FIRST_ACCENT = 0xcc, LAST_ACCENT = 0xcd, FIRST_HAN = 0xe4, LAST_HAN = 0xe9 };
	const char *end = name + MIN(len, (size_t)ABI_NAME_MAX);
	char *at = out;
	bool has_other = false, follows_ascii = false;
	while (name < end) {
		uint8_t byte = (uint8_t)*name;
		size_t left = (size_t)(end - name),
		       taken = byte < 0x80 ? 0 : fold_one(name, left, &at);
		if (byte < 0x80) {
			*at++ = (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
		} else if (byte >= FIRST_HAN && byte <= LAST_HAN && left >= 3) { // of one spelling
			at = mempcpy(at, name, taken = 3);
		} else if (!taken) {
			// With its accent, a letter is one that is not ASCII.
			at -= follows_ascii && byte >= FIRST_ACCENT && byte <= LAST_ACCENT;
			has_other = true;
		}
		follows_ascii = byte < 0x80;
		name += taken ?: 1;
	}
	while (at > out && (at[-1] == '.' || at[-1] == ' ')) // as Windows drops them
		at--;
	*at++ = (char)has_other;
	return (size_t)(at - out);
}

bool names_may_match(const char *a, size_t a_len, const char *b, size_t b_len)
{
	UNZEROED char first[ABI_NAME_MAX + 1], second[ABI_NAME_MAX + 1];
	size_t len = reduce(a, a_len, first);
	return len == reduce(b, b_len, second) && memcmp(first, second, len) == 0;
}

uint64_t name_loose_hash(const char *name, size_t len, uint64_t salt)
{
	UNZEROED char reduced[ABI_NAME_MAX + 1];
	return hash_bytes(reduced, reduce(name, len, reduced), salt);
}
