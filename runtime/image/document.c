#include "runtime/image/document.h"

#include <string.h>

#include "base/log.h"
#include "runtime/support/field.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"
#include "runtime/unpack/unpacker.h"

#define ARCHITECTURE "amd64"

enum { CHOICES_MAX = 1024, VALUES_MAX = 100000 };

static const char *string_at(struct field object, const char *path)
{
	return field_string(field_at(object, path), "");
}

static size_t count_up_to(struct field array, size_t most)
{
	if (field_count(array) > most)
		field_refuse(array, "has more than %zu items", most);
	return field_count(array);
}

static void add_each(struct text *facts, const char *key, struct field array, size_t most)
{
	for (size_t i = 0; i < count_up_to(array, most); i++)
		facts_add(facts, key, field_string(field_item(array, i), ""));
}

static void add_required(struct text *facts, const char *key, struct field string)
{
	facts_add(facts, key, field_string(field_required(string), ""));
}

// What does not say may be ours.
static bool is_our_platform(struct field platform)
{
	const char *os = string_at(platform, "os"), *cpu = string_at(platform, "architecture");
	return (!*os || !strcmp(os, "linux")) && (!*cpu || !strcmp(cpu, ARCHITECTURE));
}

// Higher is better, and 0 will not do. A variant needs instructions that the host may lack.
static int platform_rank(struct field platform)
{
	const char *variant = string_at(platform, "variant");
	if (!is_our_platform(platform))
		return 0;
	return *variant && strcmp(variant, "v1") != 0 ? 1 : platform.value ? 3 : 2;
}

// Tools spell out the registry and the repository of a name, or do not.
static bool is_called(const char *name, const char *tag)
{
	size_t len = strlen(name), tag_len = strlen(tag);
	return len >= tag_len && strcmp(name + len - tag_len, tag) == 0 &&
	       (len == tag_len || strchr("/:", name[len - tag_len - 1]));
}

static const char *annotation(struct field entry, const char *key)
{
	return field_string(field_member(field_at(entry, "annotations"), key), "");
}

static const char *tag_of(struct field entry)
{
	return annotation(entry, "org.opencontainers.image.ref.name");
}

static _Noreturn void refuse_tag(struct field list, const char *tag, const struct text *known)
{
	if (*tag)
		field_refuse(list, "has no image with the tag '%s'; it has:%s", tag,
			     known->data ?: " none");
	field_refuse(list, "has %s; add a colon and one of these tags:%s",
		     field_count(list) ? "several images" : "no image", known->data ?: " none");
}

// Gives the tag as the index has it, or NULL if tags do not matter.
static const char *choose_tag(struct field list, const char *wanted)
{
	TEXT(known, &kernel_account);
	const char *exact = NULL, *close = NULL;
	bool has_several = false;
	for (size_t i = 0; i < field_count(list); i++) {
		struct field entry = field_item(list, i);
		const char *tag = tag_of(entry);
		has_several |= strcmp(tag, tag_of(field_item(list, 0))) != 0;
		text_printf(&known, " %s", *tag ? tag : "(none)");
		if (strcmp(tag, *wanted ? wanted : "latest") == 0)
			exact = tag;
		else if (*wanted &&
			 (is_called(tag, wanted) ||
			  is_called(annotation(entry, "io.containerd.image.name"), wanted)))
			close = close ?: tag;
	}
	if (!exact && !close && (*wanted || has_several))
		refuse_tag(list, wanted, &known);
	return exact ?: close;
}

static void describe_index(struct field list, const char *wanted, struct text *facts)
{
	size_t count = count_up_to(list, CHOICES_MAX);
	const char *tag = wanted ? choose_tag(list, wanted) : NULL;
	struct field best = { 0 };
	int best_rank = 0;
	for (size_t i = 0; i < count; i++) {
		struct field entry = field_item(list, i);
		int rank = platform_rank(field_at(entry, "platform"));
		if (rank > best_rank && (!tag || strcmp(tag_of(entry), tag) == 0)) {
			best = entry;
			best_rank = rank;
		}
	}
	if (!best_rank)
		field_refuse(list, "has no image for linux/" ARCHITECTURE);
	add_required(facts, "manifest", field_at(best, "digest"));
}

static void describe_manifest(struct field manifest, const char *tag, struct text *facts)
{
	if (field_at(manifest, "manifests").value) {
		describe_index(field_at(manifest, "manifests"), tag, facts);
		return;
	}
	add_required(facts, "config", field_at(manifest, "config.digest"));
	struct field layers = field_at(manifest, "layers");
	for (size_t i = 0; i < count_up_to(layers, IMAGE_LAYERS_MAX); i++)
		add_required(facts, "layer", field_at(field_item(layers, i), "digest"));
}

static struct field choose_saved(struct field list, const char *wanted)
{
	if (count_up_to(list, CHOICES_MAX) == 1 && !*wanted)
		return field_item(list, 0);
	TEXT(known, &kernel_account);
	struct field close = { 0 };
	const char *latest = lasting_printf("%s:latest", wanted);
	for (size_t i = 0; i < field_count(list); i++) {
		struct field image = field_item(list, i);
		for (char **name = field_strings(field_at(image, "RepoTags")); *name; name++) {
			if (*wanted && (!strcmp(*name, wanted) || !strcmp(*name, latest)))
				return image;
			if (*wanted && !close.value &&
			    (is_called(*name, wanted) || is_called(*name, latest)))
				close = image;
			text_printf(&known, " %s", *name);
		}
	}
	if (!close.value)
		refuse_tag(list, wanted, &known);
	return close;
}

static void describe_docker_manifest(struct field list, const char *tag, struct text *facts)
{
	struct field image = choose_saved(list, tag);
	add_required(facts, "config", field_at(image, "Config"));
	add_each(facts, "layer", field_at(image, "Layers"), IMAGE_LAYERS_MAX);
}

static void describe_config(struct field config, struct text *facts)
{
	if (!is_our_platform(config))
		field_refuse(config, "the image is for %s/%s, not linux/" ARCHITECTURE,
			     string_at(config, "os"), string_at(config, "architecture"));
	add_each(facts, "diff_id", field_at(field_required(field_at(config, "rootfs")), "diff_ids"),
		 IMAGE_LAYERS_MAX);
	facts_add(facts, "user", string_at(config, "config.User"));
	facts_add(facts, "cwd", string_at(config, "config.WorkingDir"));
	add_each(facts, "env", field_at(config, "config.Env"), IMAGE_STRINGS_MAX);
	add_each(facts, "entrypoint", field_at(config, "config.Entrypoint"), IMAGE_STRINGS_MAX);
	add_each(facts, "cmd", field_at(config, "config.Cmd"), IMAGE_STRINGS_MAX);
}

// Each costs json-c up to a kilobyte. Those in strings are counted too.
static void check_value_count(const char *text, const char *name)
{
	for (size_t count = 0; (text = strpbrk(text, ",[{")); text++)
		if (++count > VALUES_MAX)
			field_refuse(field_read_text("{}", name), "has more than %d values",
				     VALUES_MAX);
}

void document_describe(const struct document *document, struct text *facts)
{
	char *text = after_byte_order_mark((char *)document->text);
	check_value_count(text, document->name);
	if (document->kind == DOCUMENT_DOCKER_MANIFEST) // an array, where a field wants an object
		text = lasting_printf("{\"images\": %s}", text);
	struct field top = field_read_text(text, document->name);
	if (document->kind == DOCUMENT_MANIFEST)
		describe_manifest(top, document->tag, facts);
	else if (document->kind == DOCUMENT_DOCKER_MANIFEST)
		describe_docker_manifest(field_at(top, "images"), document->tag, facts);
	else
		describe_config(top, facts);
}

static long say_facts(const void *document)
{
	TEXT(facts, &kernel_account);
	document_describe(document, &facts);
	return log_failure(facts.failed ? -ENOMEM : unpacker_say(facts.data, facts.len),
			   "cannot read %s", ((const struct document *)document)->name);
}

long document_read(const struct document *document, struct facts *out)
{
	TEXT(said, &kernel_account);
	TRY(unpacker_run(&(struct unpacker){ document->name, say_facts, document,
					     .directory = HOSTFD_NONE, .output = &said }));
	text_append(&said, "", 1); // so that no fact runs into one that the store adds
	if (said.failed || said.len > 2 * (size_t)DOCUMENT_SIZE_MAX)
		return log_failure(-ENOMEM, "cannot read %s", document->name);
	*out = (struct facts){ memcpy(lasting_array(said.len + 1, 1), said.data, said.len),
			       said.len };
	return 0;
}
