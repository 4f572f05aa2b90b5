// Specs as bytes. One function for each spec serves both directions, so they cannot disagree.
#include "sentry/boot/spec.h"

#define CODE(bytes, field) code_bytes(bytes, &(field), sizeof(field))
// Makes room for the items when decoding, and for a zeroed one after them.
#define CODE_ARRAY(bytes, items, count) code_array(bytes, &(items), &(count), sizeof *(items))

void spec_bytes_free(struct spec_bytes *bytes)
{
	while (bytes->array_count)
		mem_free(bytes->arrays[--bytes->array_count]);
	text_free(&bytes->text);
}

static long code_bytes(struct spec_bytes *bytes, void *data, size_t size)
{
	if (bytes->decoding)
		return cur_bytes(&bytes->rest, data, size);
	text_append(&bytes->text, data, size);
	return bytes->text.failed ? -ENOMEM : 0;
}

static long code_string(struct spec_bytes *bytes, const char **string)
{
	size_t size = !bytes->decoding && *string ? strlen(*string) + 1 : 0;
	TRY(CODE(bytes, size));
	if (!bytes->decoding)
		return code_bytes(bytes, (char *)*string, size);
	struct cursor taken;
	TRY(cur_split(&bytes->rest, size, &taken));
	*string = size ? (const char *)taken.at : NULL;
	return size && taken.at[size - 1] ? -EINVAL : 0;
}

static long code_array(struct spec_bytes *bytes, void *pointer, size_t *count, size_t item_size)
{
	TRY(CODE(bytes, *count));
	if (!bytes->decoding)
		return 0;
	CHECK(bytes->array_count < ARRAY_SIZE(bytes->arrays));
	if (*count > bytes->rest.left)
		return -EINVAL;
	void *items = mem_alloc_flex(bytes->text.account, item_size, *count, item_size);
	bytes->arrays[bytes->array_count++] = *(void **)pointer = items;
	return items ? 0 : -ENOMEM;
}

static long code_strings(struct spec_bytes *bytes, char ***list)
{
	size_t count = 0;
	while (!bytes->decoding && *list && (*list)[count])
		count++;
	TRY(CODE_ARRAY(bytes, *list, count));
	for (size_t i = 0; i < count; i++)
		TRY(code_string(bytes, (const char **)&(*list)[i]));
	return 0;
}

static long code_version(struct spec_bytes *bytes)
{
	bytes->decoding = bytes->text.len > 0;
	bytes->rest = cursor_of(bytes->text.data, bytes->text.len);
	uint32_t version = SPEC_VERSION;
	TRY(CODE(bytes, version));
	return version == SPEC_VERSION ? 0 : -EPROTO;
}

static long code_mount(struct spec_bytes *bytes, struct mount_spec *mount)
{
	TRY(code_string(bytes, &mount->destination));
	TRY(CODE(bytes, mount->flags));
	TRY(CODE(bytes, mount->host));
	TRY(CODE(bytes, mount->export));
	TRY(CODE(bytes, mount->writable));
	TRY(CODE(bytes, mount->copies_up));
	TRY(CODE(bytes, mount->is_on_disk));
	TRY(CODE(bytes, mount->is_unpacked));
	TRY(CODE(bytes, mount->device));
	TRY(code_string(bytes, &mount->type));
	TRY(code_string(bytes, &mount->source));
	return code_string(bytes, &mount->options);
}

static long code_name(struct spec_bytes *bytes, struct name_spec *name)
{
	TRY(code_string(bytes, &name->path));
	TRY(code_string(bytes, &name->target));
	TRY(CODE(bytes, name->mode));
	TRY(CODE(bytes, name->uid));
	return CODE(bytes, name->gid);
}

static long code_hint(struct spec_bytes *bytes, struct hint *hint)
{
	TRY(code_string(bytes, &hint->program));
	TRY(CODE(bytes, hint->least_status));
	TRY(CODE(bytes, hint->topic));
	return code_string(bytes, &hint->text);
}

static long code_id_map(struct spec_bytes *bytes, struct id_map_spec *map)
{
	TRY(CODE_ARRAY(bytes, map->extents, map->count));
	TRY(code_bytes(bytes, map->extents, map->count * sizeof map->extents[0]));
	return map->count > ID_MAP_EXTENTS_MAX ? -EINVAL : 0;
}

long container_spec_code(struct spec_bytes *bytes, struct container_spec *spec)
{
	TRY(code_version(bytes));
	TRY(CODE_ARRAY(bytes, spec->mounts, spec->mount_count));
	for (size_t i = 0; i < spec->mount_count; i++)
		TRY(code_mount(bytes, &spec->mounts[i]));
	TRY(CODE_ARRAY(bytes, spec->names, spec->name_count));
	for (size_t i = 0; i < spec->name_count; i++)
		TRY(code_name(bytes, &spec->names[i]));
	TRY(CODE_ARRAY(bytes, spec->layers, spec->layer_count));
	for (size_t i = 0; i < spec->layer_count; i++) {
		TRY(code_string(bytes, &spec->layers[i].name));
		TRY(CODE(bytes, spec->layers[i].export));
	}
	TRY(CODE_ARRAY(bytes, spec->decoys, spec->decoys_len));
	TRY(code_bytes(bytes, spec->decoys, spec->decoys_len));
	TRY(code_strings(bytes, &spec->masked_paths));
	TRY(code_strings(bytes, &spec->read_only_paths));
	TRY(code_strings(bytes, &spec->sysctls));
	TRY(CODE(bytes, spec->shared_namespaces));
	TRY(code_id_map(bytes, &spec->uids));
	TRY(code_id_map(bytes, &spec->gids));
	TRY(CODE(bytes, spec->limits));
	TRY(CODE(bytes, spec->has_disk));
	TRY(CODE(bytes, spec->disk_is_kept));
	TRY(CODE(bytes, spec->disk_limit));
	TRY(CODE(bytes, spec->dropped_capabilities));
	TRY(CODE(bytes, spec->oom_score_adj));
	TRY(code_string(bytes, &spec->id));
	TRY(code_string(bytes, &spec->host_name));
	TRY(code_string(bytes, &spec->domain_name));
	TRY(CODE(bytes, spec->relay));
	TRY(code_string(bytes, &spec->resolv_conf));
	TRY(code_string(bytes, &spec->hosts));
	TRY(code_string(bytes, &spec->git_config));
	TRY(CODE_ARRAY(bytes, spec->hints, spec->hint_count));
	for (size_t i = 0; i < spec->hint_count; i++)
		TRY(code_hint(bytes, &spec->hints[i]));
	return spec->mount_count ? cur_end(&bytes->rest) : -EINVAL;
}

long process_spec_code(struct spec_bytes *bytes, struct process_spec *spec)
{
	TRY(code_version(bytes));
	TRY(code_string(bytes, &spec->program));
	TRY(code_strings(bytes, &spec->argv));
	TRY(code_strings(bytes, &spec->envp));
	TRY(code_string(bytes, &spec->cwd));
	TRY(CODE(bytes, spec->uid));
	TRY(CODE(bytes, spec->gid));
	TRY(CODE_ARRAY(bytes, spec->groups, spec->group_count));
	TRY(code_bytes(bytes, spec->groups, spec->group_count * sizeof spec->groups[0]));
	TRY(CODE(bytes, spec->capabilities));
	TRY(CODE(bytes, spec->limits));
	TRY(CODE_ARRAY(bytes, spec->filter, spec->filter_len));
	TRY(code_bytes(bytes, spec->filter, spec->filter_len * sizeof spec->filter[0]));
	TRY(CODE(bytes, spec->umask));
	TRY(CODE(bytes, spec->ignored_signals));
	TRY(CODE(bytes, spec->no_new_privs));
	TRY(CODE(bytes, spec->find_program_first));
	TRY(CODE(bytes, spec->under_init));
	TRY(CODE(bytes, spec->origin));
	TRY(CODE(bytes, spec->timeout));
	return (spec->argv[0] || spec->under_init) && spec->cwd ? cur_end(&bytes->rest) : -EINVAL;
}

long limits_code(struct spec_bytes *bytes, struct limits *limits)
{
	TRY(code_version(bytes));
	TRY(CODE(bytes, *limits));
	return cur_end(&bytes->rest);
}

long link_spec_code(struct spec_bytes *bytes, struct link_spec *spec)
{
	TRY(code_version(bytes));
	TRY(CODE(bytes, spec->index));
	TRY(CODE(bytes, spec->name));
	TRY(CODE(bytes, spec->mac));
	TRY(CODE(bytes, spec->mtu));
	TRY(CODE(bytes, spec->is_gone));
	TRY(CODE_ARRAY(bytes, spec->changes, spec->changes_len));
	TRY(code_bytes(bytes, spec->changes, spec->changes_len));
	return spec->name[IFNAMSIZ - 1] ? -EINVAL : cur_end(&bytes->rest);
}
