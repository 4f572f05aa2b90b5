#include "base/snapshot.h"

#include <stdarg.h>
#include <stdio.h>

// How deep objects may nest. The deepest are user namespaces, of which there can be 33.
enum { DEPTH_MAX = 64, KIND_NAME_MAX = 32, OBJECTS_AT_FIRST = 256 };

struct snapshot_object {
	struct hash_node node;
	const struct snapshot_kind *kind;
	void *address;
	size_t number; // from 1
	bool is_whole, is_given;
};

long snapshot_refuse(struct snapshot *s, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	if (!*s->reason)
		(void)vsnprintf(s->reason, sizeof s->reason, format, arguments);
	va_end(arguments);
	return -ENOTSUP;
}

long snapshot_damaged(struct snapshot *s, const char *file, int line)
{
	return snapshot_refuse(s, "%s (%s:%d)",
			       s->loading ? "it is damaged" : "its state is not as expected",
			       file + strspn(file, "./"), line);
}

long snapshot_bytes(struct snapshot *s, void *bytes, size_t len)
{
	if (s->loading)
		return SNAP_CHECK(s, cur_bytes(&s->unread, bytes, len) == 0);
	if (len)
		text_append(&s->written, bytes, len);
	return s->written.failed ? -ENOMEM : 0;
}

// The sign is in the lowest bit, and each byte holds seven bits and whether more follow.
long snapshot_number(struct snapshot *s, int64_t *number)
{
	uint64_t bits = s->loading ? 0 : (uint64_t)*number << 1 ^ -(uint64_t)(*number < 0);
	for (int shift = 0; shift < 64; shift += 7) {
		uint8_t byte = (bits >> shift & 0x7f) | (bits >> shift > 0x7f) << 7;
		TRY(snapshot_bytes(s, &byte, 1));
		bits |= (uint64_t)(byte & 0x7f) << shift;
		if (byte <= 0x7f) {
			*number = (int64_t)(bits >> 1 ^ -(bits & 1));
			return 0;
		}
	}
	return SNAP_CHECK(s, false);
}

long snapshot_span(struct snapshot *s, const void **bytes, size_t *len, size_t most)
{
	TRY(SNAP(s, *len));
	TRY(SNAP_CHECK(s, *len <= most));
	if (!s->loading)
		return snapshot_bytes(s, (void *)*bytes, *len);
	*bytes = s->unread.at;
	return SNAP_CHECK(s, cur_skip(&s->unread, *len) == 0);
}

long snapshot_string(struct snapshot *s, const char **string, size_t most)
{
	size_t size = s->loading ? 0 : strlen(*string) + 1;
	const void *bytes = *string;
	TRY(snapshot_span(s, &bytes, &size, most + 1));
	TRY(SNAP_CHECK(s, size && strnlen(bytes, size) == size - 1));
	if (s->loading)
		*string = bytes;
	return 0;
}

long snapshot_flag(struct snapshot *s, bool value)
{
	TRY(SNAP(s, value));
	return value;
}

static const struct snapshot_kind *family_of(const struct snapshot_kind *kind)
{
	return kind->family ?: kind;
}

// A struct and its first member have one address, so the family is part of the key.
static uint64_t hash_of(const struct snapshot_kind *kind, const void *address)
{
	return hash_bytes(&address, sizeof address, (uintptr_t)family_of(kind));
}

static struct snapshot_object *find(struct snapshot *s, const struct snapshot_kind *kind,
				    const void *address)
{
	HASH_FOR_EACH(object, &s->by_address, hash_of(kind, address), struct snapshot_object, node)
		if (object->address == address && family_of(object->kind) == family_of(kind))
			return object;
	return NULL;
}

bool snapshot_knows(struct snapshot *s, const struct snapshot_kind *kind, const void *object)
{
	return find(s, kind, object);
}

static struct snapshot_object *add(struct snapshot *s, const struct snapshot_kind *kind)
{
	// A guest that is at its limit can still be saved.
	struct account *account = s->loading ? s->account : &kernel_account;
	size_t count = s->object_count;
	if (!count || (count >= OBJECTS_AT_FIRST && !(count & (count - 1)))) {
		size_t room = MAX(2 * count, (size_t)OBJECTS_AT_FIRST);
		void *grown = mem_resize(account, s->objects, room * sizeof(void *));
		if (!grown)
			return NULL;
		s->objects = grown;
	}
	struct snapshot_object *object = NEW(account, struct snapshot_object);
	if (object) {
		*object = (struct snapshot_object){ .kind = kind, .number = count + 1 };
		s->objects[s->object_count++] = object;
	}
	return object;
}

static void set_address(struct snapshot *s, struct snapshot_object *object, void *address)
{
	object->address = address;
	hash_insert(&s->by_address, &object->node, hash_of(object->kind, address));
}

long snapshot_give(struct snapshot *s, const struct snapshot_kind *kind, void *address)
{
	if (find(s, kind, address))
		return 0;
	struct snapshot_object *object = add(s, kind);
	if (!object)
		return -ENOMEM;
	object->is_whole = object->is_given = true;
	set_address(s, object, address);
	return 0;
}

static bool is_a(const struct snapshot_kind *kind, const struct snapshot_kind *wanted)
{
	return kind == wanted || kind->family == wanted;
}

void *snapshot_nth(struct snapshot *s, size_t index, const struct snapshot_kind *kind)
{
	const struct snapshot_object *object = s->objects[index];
	return object->is_whole && is_a(object->kind, kind) ? object->address : NULL;
}

static long code_kind(struct snapshot *s, const struct snapshot_kind **kind)
{
	const char *name = (*kind)->name;
	TRY(snapshot_string(s, &name, KIND_NAME_MAX));
	if ((*kind)->code && !(*kind)->family && !strcmp(name, (*kind)->name))
		return 0;
	for (const struct snapshot_kind *const *known = s->kinds; *known; known++) {
		if (is_a(*known, *kind) && !strcmp(name, (*known)->name)) {
			*kind = *known;
			return 0;
		}
	}
	return snapshot_refuse(s, "it holds a '%s', which this version of picket does not know",
			       name);
}

static long code_new(struct snapshot *s, const struct snapshot_kind *kind, void **address,
		     void *context)
{
	TRY(code_kind(s, &kind));
	if (s->depth == DEPTH_MAX)
		return snapshot_refuse(s, "its objects nest more than %d deep", DEPTH_MAX);
	struct snapshot_object *object = add(s, kind);
	if (!object)
		return -ENOMEM;
	if (!s->loading)
		set_address(s, object, *address);
	s->depth++;
	TRY(kind->code(s, address, context));
	s->depth--;
	if (s->loading)
		set_address(s, object, *address);
	object->is_whole = true;
	return 0;
}

long snapshot_optional(struct snapshot *s, const struct snapshot_kind *kind, void *pointer,
		       void *context)
{
	void *address = NULL;
	if (!s->loading)
		memcpy(&address, pointer, sizeof address);
	const struct snapshot_object *known = address ? find(s, kind, address) : NULL;
	size_t number = known ? known->number : address ? s->object_count + 1 : 0;
	TRY(SNAP(s, number));
	if (number == s->object_count + 1) {
		TRY(code_new(s, kind, &address, context));
	} else if (number) {
		address = number <= s->object_count ? snapshot_nth(s, number - 1, kind) : NULL;
		TRY(SNAP_CHECK(s, address));
	}
	if (s->loading)
		memcpy(pointer, &address, sizeof address);
	return 0;
}

long snapshot_object(struct snapshot *s, const struct snapshot_kind *kind, void *pointer,
		     void *context)
{
	TRY(snapshot_optional(s, kind, pointer, context));
	void *address;
	memcpy(&address, pointer, sizeof address);
	return SNAP_CHECK(s, address);
}

long snapshot_finish(struct snapshot *s)
{
	for (size_t i = 0; i < s->object_count; i++) {
		const struct snapshot_kind *kind = s->objects[i]->kind;
		if (kind->finish)
			TRY(kind->finish(s, s->objects[i]->address));
		if (kind->family && kind->family->finish)
			TRY(kind->family->finish(s, s->objects[i]->address));
	}
	return 0;
}

void snapshot_free(struct snapshot *s)
{
	while (s->object_count) {
		SCRATCH struct snapshot_object *object = s->objects[--s->object_count];
		void (*put)(void *) = object->kind->put ?: family_of(object->kind)->put;
		hash_remove(&s->by_address, &object->node);
		if (s->loading && !object->is_given && put)
			put(object->address);
	}
	mem_free(s->objects);
	text_free(&s->written);
}
