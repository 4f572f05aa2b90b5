#include "fs/changelog/records.h"

#include "base/clock.h"

enum record_kind { KIND_FILE = 1, KIND_NAME, KIND_END, KIND_BASE };

// Far above real use, and low enough that no sum of them overflows.
#define ID_MAX (UINT64_C(1) << 48)
#define BLOCKS_MAX (INT64_C(1) << 44)

static void add_u8(struct text *out, uint8_t value)
{
	text_append(out, &value, sizeof value);
}

static void add_le32(struct text *out, uint32_t value)
{
	text_append(out, &(uint32_t){ htole32(value) }, sizeof value);
}

static void add_le64(struct text *out, uint64_t value)
{
	text_append(out, &(uint64_t){ htole64(value) }, sizeof value);
}

static void add_string(struct text *out, const char *string)
{
	text_append(out, string, strlen(string) + 1);
}

static void add_bytes(struct text *out, const void *bytes, size_t len)
{
	add_le32(out, (uint32_t)len);
	if (len)
		text_append(out, bytes, len);
}

static void add_time(struct text *out, struct timespec time)
{
	add_le64(out, (uint64_t)time.tv_sec);
	add_le32(out, (uint32_t)time.tv_nsec);
}

void record_put_file(struct text *out, const struct file_record *file)
{
	const struct attr *attr = &file->attr;
	add_u8(out, KIND_FILE);
	add_le64(out, file->id);
	add_le64(out, file->root);
	add_le32(out, file->flags | (uint32_t)attr->flags << RECORD_INODE_FLAGS_SHIFT);
	add_le32(out, attr->mode);
	add_le32(out, attr->uid);
	add_le32(out, attr->gid);
	add_le32(out, attr->nlink);
	add_le64(out, attr->rdev);
	add_le64(out, (uint64_t)attr->size);
	add_le64(out, (uint64_t)attr->blocks);
	add_time(out, attr->atime);
	add_time(out, attr->mtime);
	add_time(out, attr->ctime);
	add_time(out, attr->btime);
	add_string(out, file->origin);
	add_string(out, file->target);
	add_bytes(out, file->xattrs.at, file->xattrs.left);
}

void record_put_name(struct text *out, const struct name_record *name)
{
	add_u8(out, KIND_NAME);
	add_le64(out, name->directory);
	add_le64(out, name->file);
	add_u8(out, name->covers_lower);
	add_string(out, name->name);
}

void record_put_base(struct text *out, uint64_t root, const char *path, const struct base *base)
{
	add_u8(out, KIND_BASE);
	add_le64(out, root);
	add_le64(out, (uint64_t)base->ctime);
	add_le64(out, base->digest);
	add_string(out, path);
}

void record_put_end(struct text *out, uint64_t id)
{
	add_u8(out, KIND_END);
	add_le64(out, id);
}

void record_put_xattr(struct text *out, const char *name, const void *value, size_t size)
{
	add_string(out, name);
	add_bytes(out, value, size);
}

static long take_string(struct cursor *c, size_t longest, const char **out)
{
	const uint8_t *end = c->left ? memchr(c->at, '\0', MIN(c->left, longest + 1)) : NULL;
	if (!end)
		return -EINVAL;
	*out = (const char *)c->at;
	return cur_skip(c, (size_t)(end - c->at) + 1);
}

static long take_bytes(struct cursor *c, struct cursor *out)
{
	uint32_t len;
	TRY(cur_le32(c, &len));
	return cur_split(c, len, out);
}

static long take_id(struct cursor *c, uint64_t lowest, uint64_t *out)
{
	TRY(cur_le64(c, out));
	return *out < lowest || *out > ID_MAX ? -EINVAL : 0;
}

static long take_count(struct cursor *c, int64_t most, int64_t *out)
{
	uint64_t count;
	TRY(cur_le64(c, &count));
	*out = (int64_t)count;
	return count > (uint64_t)most ? -EINVAL : 0;
}

static long take_time(struct cursor *c, struct timespec *out)
{
	uint64_t seconds;
	uint32_t nanoseconds;
	TRY(cur_le64(c, &seconds));
	TRY(cur_le32(c, &nanoseconds));
	*out = (struct timespec){ (time_t)seconds, nanoseconds };
	return nanoseconds < SECOND ? 0 : -EINVAL;
}

long record_take_xattr(struct cursor *xattrs, const char **name, struct cursor *value)
{
	enum { VALUE_MAX = 64 << 10 };
	TRY(take_string(xattrs, ABI_NAME_MAX, name));
	TRY(take_bytes(xattrs, value));
	return **name && value->left <= VALUE_MAX ? 0 : -EINVAL;
}

static bool is_component(const char *name, size_t len)
{
	bool is_dots = len <= 2 && strspn(name, ".") >= len;
	return !is_dots && len <= ABI_NAME_MAX && !memchr(name, '/', len);
}

static bool is_origin(const char *path)
{
	for (size_t len; *path; path += len + 1) {
		len = strcspn(path + 1, "/");
		if (*path != '/' || !is_component(path + 1, len))
			return false;
	}
	return true;
}

static bool makes_sense(const struct file_record *file)
{
	mode_t mode = file->attr.mode;
	bool has_origin = file->flags & RECORD_HAS_ORIGIN, has_data = file->flags & RECORD_HAS_DATA;
	bool is_root = file->id == file->root;
	if (file->flags & ~RECORD_FLAGS_KNOWN || mode & ~(S_IFMT | ALLPERMS) ||
	    file->attr.uid == ID_NONE || file->attr.gid == ID_NONE || !is_origin(file->origin) ||
	    is_root != (has_origin && !file->origin[0]))
		return false;
	if (S_ISREG(mode))
		return has_data || has_origin;
	if (has_data || file->flags & RECORD_IS_WRITTEN || (is_root && !S_ISDIR(mode)))
		return false;
	if (S_ISLNK(mode))
		return has_origin || file->target[0];
	return S_ISDIR(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode);
}

static long parse_file(struct cursor *c, struct file_record *out)
{
	struct attr *attr = &out->attr;
	TRY(take_id(c, FIRST_FILE_ID, &out->id));
	TRY(take_id(c, FIRST_FILE_ID, &out->root));
	TRY(cur_le32(c, &out->flags));
	attr->flags = out->flags >> RECORD_INODE_FLAGS_SHIFT & INODE_FLAGS;
	out->flags &= ~(INODE_FLAGS << RECORD_INODE_FLAGS_SHIFT);
	TRY(cur_le32(c, &attr->mode));
	TRY(cur_le32(c, &attr->uid));
	TRY(cur_le32(c, &attr->gid));
	TRY(cur_le32(c, &attr->nlink));
	TRY(cur_le64(c, &attr->rdev));
	TRY(take_count(c, INT64_MAX, &attr->size));
	TRY(take_count(c, BLOCKS_MAX, &attr->blocks));
	TRY(take_time(c, &attr->atime));
	TRY(take_time(c, &attr->mtime));
	TRY(take_time(c, &attr->ctime));
	TRY(take_time(c, &attr->btime));
	TRY(take_string(c, c->left, &out->origin));
	TRY(take_string(c, ABI_PATH_MAX - 1, &out->target));
	TRY(take_bytes(c, &out->xattrs));
	const char *name;
	for (struct cursor rest = out->xattrs, value; rest.left;)
		TRY(record_take_xattr(&rest, &name, &value));
	return makes_sense(out) ? 0 : -EINVAL;
}

static long parse_name(struct cursor *c, struct name_record *out)
{
	uint8_t covers_lower;
	TRY(take_id(c, FIRST_FILE_ID, &out->directory));
	TRY(take_id(c, 0, &out->file));
	TRY(cur_u8(c, &covers_lower));
	out->covers_lower = covers_lower;
	TRY(take_string(c, ABI_NAME_MAX, &out->name));
	return is_component(out->name, strlen(out->name)) ? 0 : -EINVAL;
}

static long parse_base(struct cursor *c, struct name_record *out)
{
	TRY(take_id(c, FIRST_FILE_ID, &out->directory));
	TRY(take_count(c, INT64_MAX, &out->base.ctime));
	TRY(cur_le64(c, &out->base.digest));
	out->is_base = true;
	TRY(take_string(c, ABI_PATH_MAX - 1, &out->name));
	return is_origin(out->name) ? 0 : -EINVAL;
}

static long parse(struct cursor *c, uint8_t *kind, struct record *out)
{
	TRY(cur_u8(c, kind));
	switch (*kind) {
	case KIND_FILE:
		return parse_file(c, &out->file);
	case KIND_NAME:
		return parse_name(c, &out->name);
	case KIND_BASE:
		return parse_base(c, &out->name);
	case KIND_END:
		return take_id(c, FIRST_FILE_ID, &out->file.id);
	default:
		return -EINVAL;
	}
}

static uint64_t id_hash(uint64_t id)
{
	return hash_bytes(&id, sizeof id, 0);
}

static uint64_t name_hash(const struct name_record *name)
{
	return hash_bytes(name->name, strlen(name->name), name->directory);
}

struct record *record_table_find(const struct record_table *table, uint64_t id)
{
	HASH_FOR_EACH(record, &table->files_by_id, id_hash(id), struct record, hash_node)
		if (record->file.id == id)
			return record;
	return NULL;
}

static struct record *find_name(const struct record_table *table, const struct name_record *name)
{
	HASH_FOR_EACH(record, &table->names_by_key, name_hash(name), struct record, hash_node)
		if (record->name.directory == name->directory &&
		    strcmp(record->name.name, name->name) == 0)
			return record;
	return NULL;
}

static void record_free(struct hash_table *hash, struct list *list, struct record *record)
{
	hash_remove(hash, &record->hash_node);
	list_remove(list, &record->node);
	inode_putp(&record->inode);
	inode_putp(&record->lower_parent);
	mem_free(record);
}

static long add_one(struct record_table *table, struct cursor *c)
{
	const uint8_t *start = c->at;
	uint8_t kind;
	struct record seen = { 0 };
	TRY(parse(c, &kind, &seen));
	bool is_name = kind == KIND_NAME || kind == KIND_BASE;
	struct hash_table *hash = is_name ? &table->names_by_key : &table->files_by_id;
	struct list *list = is_name ? &table->names : &table->files;
	struct record *old =
		is_name ? find_name(table, &seen.name) : record_table_find(table, seen.file.id);
	if (old)
		record_free(hash, list, old);
	uint64_t id = is_name ? MAX(seen.name.directory, seen.name.file) : seen.file.id;
	table->last_id = MAX(table->last_id, id);
	if (kind == KIND_END || (kind == KIND_NAME && seen.name.file == NAME_IS_GONE))
		return 0;

	size_t size = (size_t)(c->at - start);
	struct record *record = NEW_FLEX(table->account, struct record, bytes, size);
	if (!record)
		return -ENOMEM;
	record->size = size;
	struct cursor copy = cursor_of(memcpy(record->bytes, start, size), size);
	CHECK(parse(&copy, &kind, record) == 0);
	hash_insert(hash, &record->hash_node, is_name ? name_hash(&seen.name) : id_hash(id));
	list_append(list, &record->node);
	return 0;
}

long record_table_add(struct record_table *table, struct cursor records)
{
	while (records.left)
		TRY(add_one(table, &records));
	return 0;
}

void record_table_free(struct record_table *table)
{
	LIST_FOR_EACH(record, &table->files, struct record, node)
		record_free(&table->files_by_id, &table->files, record);
	LIST_FOR_EACH(record, &table->names, struct record, node)
		record_free(&table->names_by_key, &table->names, record);
}
