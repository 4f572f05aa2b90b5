// The input is each of an image's JSON documents, with and without a tag to choose by.
#include "runtime/image/document.h"
#include "tests/fuzz/parsers/json.h"

// No value passes for a fact of another kind.
static void *describe(void *argument)
{
	const struct document *document = argument;
	is_reading = true;
	struct text text = { .account = &kernel_account };
	document_describe(document, &text);
	struct facts facts = { text.data, text.len };
	REQUIRE(!*facts_list(facts, "size"));
	REQUIRE(strings_count(facts_list(facts, "layer")) <= IMAGE_LAYERS_MAX);
	REQUIRE(strings_count(facts_list(facts, "manifest")) +
			strings_count(facts_list(facts, "config")) ==
		(document->kind != DOCUMENT_CONFIG));
	is_reading = false;
	return NULL;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	return json_reader_init();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	SCRATCH char *text = mem_alloc(&kernel_account, size + 1);
	memcpy(text, data, size);
	struct document documents[] = {
		{ DOCUMENT_MANIFEST, "fuzz", text, NULL },
		{ DOCUMENT_MANIFEST, "fuzz", text, "" },
		{ DOCUMENT_MANIFEST, "fuzz", text, "app" },
		{ DOCUMENT_DOCKER_MANIFEST, "fuzz", text, "" },
		{ DOCUMENT_DOCKER_MANIFEST, "fuzz", text, "app" },
		{ DOCUMENT_CONFIG, "fuzz", text },
	};
	for (size_t i = 0; i < ARRAY_SIZE(documents); i++)
		json_reader_run(describe, &documents[i]);
	return 0;
}
