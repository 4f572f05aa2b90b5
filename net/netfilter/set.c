// Sets and maps, and the expressions that use them.
//
// An element's name is its flags and its key, so an exact key is found as any name is. An interval
// is two elements, its start and the key after its end, which a tree keeps in order. Ranges of
// concatenated fields have both ends in one element, and are searched one by one.
#include "net/netfilter/ruleset.h"

enum { ELEMENT_NAME_MAX = 1 + 2 * NFT_DATA_VALUE_MAXLEN, DYNAMIC_SIZE = 65535, EXPIRY_STEPS = 2 };

static bool has_bounds(const struct nft_set *set)
{
	return (set->flags & NFT_SET_INTERVAL) && set->field_count < 2;
}

static bool has_ranges(const struct nft_set *set)
{
	return (set->flags & NFT_SET_INTERVAL) && set->field_count >= 2;
}

static long parse_fields(struct cursor list, struct nft_set *set)
{
	struct cursor field;
	uint32_t total = 0, len;
	for (uint16_t type; TRY(netlink_next_attribute(&list, &type, &field));
	     total += NLA_ALIGN(len)) {
		TRY(attribute_be32(field, NFTA_SET_FIELD_LEN, &len));
		if (!len || len > UINT8_MAX)
			return -EINVAL;
		if (set->field_count == ARRAY_SIZE(set->field_lens))
			return -E2BIG;
		set->field_lens[set->field_count++] = (uint8_t)len;
	}
	return !set->field_count || total == NLA_ALIGN(set->key_len) ? 0 : -EINVAL;
}

static long parse_set(struct cursor attributes, struct nft_set *set)
{
	struct cursor description = attribute(attributes, NFTA_SET_DESC);
	uint32_t data_type = 0;
	TRY(attribute_be32(attributes, NFTA_SET_KEY_LEN, &set->key_len));
	set->flags = attribute_be32_or(attributes, NFTA_SET_FLAGS, 0);
	set->timeout = attribute_be64(attributes, NFTA_SET_TIMEOUT);
	set->size = attribute_be32_or(description, NFTA_SET_DESC_SIZE, 0);
	if (set->flags >= NFT_SET_EXPR || (set->flags & NFT_SET_OBJECT) ||
	    has_attribute(attributes, NFTA_SET_EXPR) ||
	    has_attribute(attributes, NFTA_SET_EXPRESSIONS))
		return -EOPNOTSUPP;
	bool is_map = set->flags & NFT_SET_MAP;
	if (is_map != (attribute_be32(attributes, NFTA_SET_DATA_TYPE, &data_type) == 0))
		return -EINVAL;
	set->has_verdicts = data_type == NFT_DATA_VERDICT;
	if (is_map && !set->has_verdicts)
		TRY(attribute_be32(attributes, NFTA_SET_DATA_LEN, &set->data_len));
	if (!set->key_len || MAX(set->key_len, set->data_len) > NFT_DATA_VALUE_MAXLEN ||
	    (is_map && !set->has_verdicts && !set->data_len) ||
	    (set->timeout && !(set->flags & NFT_SET_TIMEOUT)))
		return -EINVAL;
	return parse_fields(attribute(description, NFTA_SET_DESC_CONCAT), set);
}

// A name with "%d" asks for a number.
static long choose_name(struct batch *b, struct cursor asked, struct text *out)
{
	const uint8_t *mark = memchr(asked.at, '%', asked.left);
	if (!mark) {
		text_append(out, asked.at, asked.left);
		return out->failed ? -ENOMEM : 0;
	}
	struct cursor rest = cursor_of(mark, asked.left - (size_t)(mark - asked.at));
	if (!cursor_is(rest, "%d"))
		return -EINVAL;
	for (uint64_t number = b->table->last_handle;; number++) {
		out->len = 0;
		text_printf(out, "%.*s%lu", (int)(mark - asked.at), asked.at, number);
		if (out->failed ||
		    !nft_find(b, &b->table->object, KIND_SET, cursor_of(out->data, out->len)))
			return out->failed ? -ENOMEM : 0;
	}
}

long nft_new_set(struct batch *b)
{
	struct cursor asked = attribute_string(b->attributes, NFTA_SET_NAME);
	TEXT(text, b->ns->account);
	TRY(asked.left ? nft_find_table(b) : -EINVAL);
	TRY(choose_name(b, asked, &text));
	struct cursor name = cursor_of(text.data, text.len);
	OWNED(nft_object) made = NULL;
	TRY(nft_object_new(b->ns, &b->table->object, KIND_SET, sizeof(struct nft_set), name,
			   b->attributes, &made));
	struct nft_set *set = set_of(made),
		       *old = set_of(nft_find(b, &b->table->object, KIND_SET, name));
	TRY(parse_set(b->attributes, set));
	if (old && ((b->header.nlmsg_flags & NLM_F_EXCL) || old->flags != set->flags ||
		    old->key_len != set->key_len || old->data_len != set->data_len))
		return -EEXIST;
	if (old)
		return batch_edit(b, &old->timeout, &set->timeout, sizeof set->timeout);
	if (b->origin == FROM_GUEST && !(b->header.nlmsg_flags & NLM_F_CREATE))
		return -ENOENT;
	return batch_add(b, &made, nft_namings[KIND_SET], NULL);
}

static uint8_t element_flags(const struct nft_element *element)
{
	return *element->object.name.at;
}

static const uint8_t *element_key(const struct nft_element *element)
{
	return element->object.name.at + 1;
}

static struct nft_element *bound_of(struct tree_node *node)
{
	return ITEM_OF(node, struct nft_element, bound_node);
}

// Where one interval ends and the next starts, the end comes first.
static bool is_not_after(const struct nft_set *set, struct tree_node *node, const uint8_t *key,
			 bool ends)
{
	int order = memcmp(element_key(bound_of(node)), key, set->key_len);
	return order < 0 || (!order && !ends);
}

static void insert_bound(struct nft_set *set, struct nft_element *element)
{
	struct tree_node *parent = NULL;
	bool after = false;
	for (struct tree_node *at = set->bounds.root; at; at = at->child[after]) {
		after = is_not_after(set, at, element_key(element), element_flags(element));
		parent = at;
	}
	tree_insert_below(&set->bounds, parent, after, &element->bound_node, 0);
}

// The last at or before the key.
static struct nft_element *find_bound(const struct nft_set *set, const uint8_t *key)
{
	struct tree_node *found = NULL;
	for (struct tree_node *at = set->bounds.root; at; at = at->child[at == found])
		if (is_not_after(set, at, key, false))
			found = at;
	return bound_of(found);
}

void set_index(struct nft_element *element, bool adds)
{
	struct nft_set *set = set_of(element->object.parent);
	if (element_flags(element) & NFT_SET_ELEM_CATCHALL)
		set->catch_all = adds ? element : NULL;
	else if (has_bounds(set) && adds)
		insert_bound(set, element);
	else
		tree_remove(&set->bounds, &element->bound_node);
}

static bool is_live(const struct net_ns *ns, const struct nft_element *element)
{
	return element && ns->now < element->expires_at;
}

static bool range_holds(const struct nft_set *set, const struct nft_element *element,
			const uint8_t *key)
{
	const uint8_t *first = element_key(element), *last = first + set->key_len;
	for (size_t i = 0, at = 0; i < set->field_count; at += NLA_ALIGN(set->field_lens[i++])) {
		size_t len = MIN((size_t)set->field_lens[i], set->key_len - at);
		if (memcmp(key + at, first + at, len) < 0 || memcmp(key + at, last + at, len) > 0)
			return false;
	}
	return true;
}

static struct nft_element *find_exact(struct net_ns *ns, struct nft_set *set, struct cursor name)
{
	return element_of(nft_find(&(struct batch){ ns }, &set->object, KIND_ELEMENT, name));
}

static struct cursor name_of_key(const struct nft_set *set, const uint8_t *key, uint8_t *buffer)
{
	buffer[0] = 0;
	memcpy(buffer + 1, key, set->key_len);
	return cursor_of(buffer, 1 + set->key_len);
}

static struct nft_element *search(struct net_ns *ns, struct nft_set *set, const uint8_t *key)
{
	if (has_ranges(set)) {
		LIST_FOR_EACH(element, &set->elements, struct nft_element, object.node)
			if (!element_flags(element) && is_live(ns, element) &&
			    range_holds(set, element, key))
				return element;
		return NULL;
	}
	uint8_t buffer[ELEMENT_NAME_MAX];
	struct nft_element *found = has_bounds(set)
					    ? find_bound(set, key)
					    : find_exact(ns, set, name_of_key(set, key, buffer));
	return is_live(ns, found) && !element_flags(found) ? found : NULL;
}

static long put_key(const struct nft_set *set, struct cursor data, struct writer *name)
{
	struct cursor key = attribute(data, NFTA_DATA_VALUE);
	return key.left == set->key_len ? put_bytes(name, key.at, key.left) : -EINVAL;
}

// `buffer` has ELEMENT_NAME_MAX bytes.
static long parse_name(const struct nft_set *set, struct cursor attributes, uint8_t *buffer,
		       struct cursor *out)
{
	struct writer name = writer_of(buffer, ELEMENT_NAME_MAX);
	struct cursor key = attribute(attributes, NFTA_SET_ELEM_KEY),
		      end = attribute(attributes, NFTA_SET_ELEM_KEY_END);
	uint32_t flags = attribute_be32_or(attributes, NFTA_SET_ELEM_FLAGS, 0);
	if (flags > NFT_SET_ELEM_CATCHALL || (flags == NFT_SET_ELEM_CATCHALL) == !!key.at ||
	    (flags == NFT_SET_ELEM_INTERVAL_END && !has_bounds(set)) ||
	    (end.at && !has_ranges(set)))
		return -EINVAL;
	TRY(put_u8(&name, (uint8_t)flags));
	if (key.at)
		TRY(put_key(set, key, &name));
	if (key.at && has_ranges(set))
		TRY(put_key(set, end.at ? end : key, &name));
	*out = cursor_of(buffer, name.len);
	return 0;
}

static int64_t after_milliseconds(const struct net_ns *ns, uint64_t milliseconds)
{
	return milliseconds && milliseconds < NEVER / MILLISECOND
		       ? time_add(ns->now, (int64_t)milliseconds * MILLISECOND)
		       : NEVER;
}

static long parse_element(struct batch *b, const struct nft_set *set, struct nft_element *element)
{
	struct cursor given = element->object.given, data = attribute(given, NFTA_SET_ELEM_DATA);
	if (has_attribute(given, NFTA_SET_ELEM_EXPR) ||
	    has_attribute(given, NFTA_SET_ELEM_EXPRESSIONS) ||
	    has_attribute(given, NFTA_SET_ELEM_OBJREF))
		return -EOPNOTSUPP;
	bool has_timeout = has_attribute(given, NFTA_SET_ELEM_TIMEOUT),
	     ends = element_flags(element) == NFT_SET_ELEM_INTERVAL_END;
	if (!!data.at != ((set->flags & NFT_SET_MAP) && !ends) ||
	    (has_timeout && !(set->flags & NFT_SET_TIMEOUT)))
		return -EINVAL;
	element->timeout = has_timeout ? attribute_be64(given, NFTA_SET_ELEM_TIMEOUT)
			   : ends      ? 0
				       : set->timeout;
	uint64_t left = attribute_be64(given, NFTA_SET_ELEM_EXPIRATION);
	element->expires_at = after_milliseconds(b->ns, MIN(left ?: UINT64_MAX, element->timeout));
	if (!data.at)
		return 0;
	TRY(data_parse(b, data, &element->data));
	return element->data.bytes.left == set->data_len ? 0 : -EINVAL;
}

// An interval may not start inside another that is closed, nor may a range have an end in another.
static bool overlaps(struct net_ns *ns, struct nft_set *set, const struct nft_element *element)
{
	const uint8_t *key = element_key(element);
	if (element_flags(element) || !(set->flags & NFT_SET_INTERVAL))
		return false;
	const struct nft_element *around = search(ns, set, key);
	if (has_ranges(set))
		return around || search(ns, set, key + set->key_len);
	const struct nft_element *next = around ? bound_of(tree_next(&around->bound_node)) : NULL;
	return next && element_flags(next) == NFT_SET_ELEM_INTERVAL_END;
}

static long add_element(struct batch *b, struct nft_set *set, struct cursor attributes)
{
	uint8_t buffer[ELEMENT_NAME_MAX];
	struct cursor name;
	TRY(parse_name(set, attributes, buffer, &name));
	OWNED(nft_object) made = NULL;
	TRY(nft_object_new(b->ns, &set->object, KIND_ELEMENT, sizeof(struct nft_element), name,
			   attributes, &made));
	struct nft_element *element = element_of(made), *old = find_exact(b->ns, set, name);
	TRY(parse_element(b, set, element));
	if (is_live(b->ns, old)) {
		bool is_same = old->data.verdict == element->data.verdict &&
			       old->data.target == element->data.target &&
			       cursor_equal(old->data.bytes, element->data.bytes);
		return is_same && !(b->header.nlmsg_flags & NLM_F_EXCL) ? 0 : -EEXIST;
	}
	if (old)
		TRY(batch_remove(b, &old->object));
	if (has_ranges(set) && set->object.children >= RANGES_MAX)
		return -ENFILE;
	if (b->origin == FROM_GUEST && overlaps(b->ns, set, element))
		return -EEXIST;
	if (set->size &&
	    set->object.children >= (has_bounds(set) ? 2 * (uint64_t)set->size + 1 : set->size))
		return -ENFILE;
	return batch_add(b, &made, nft_namings[KIND_ELEMENT], NULL);
}

long set_get(struct batch *b, struct nft_set *set, struct cursor attributes,
	     struct nft_element **out)
{
	uint8_t buffer[ELEMENT_NAME_MAX];
	struct cursor name;
	TRY(parse_name(set, attributes, buffer, &name));
	*out = *name.at ? find_exact(b->ns, set, name) : search(b->ns, set, name.at + 1);
	if (*out || *name.at != NFT_SET_ELEM_INTERVAL_END)
		return *out ? 0 : -ENOENT;
	const struct nft_element *start = search(b->ns, set, name.at + 1);
	*out = start ? bound_of(tree_next(&start->bound_node)) : NULL;
	return *out ? 0 : -ENOENT;
}

static long delete_element(struct batch *b, struct nft_set *set, struct cursor attributes)
{
	uint8_t buffer[ELEMENT_NAME_MAX];
	struct cursor name;
	TRY(parse_name(set, attributes, buffer, &name));
	struct nft_element *element = find_exact(b->ns, set, name);
	return is_live(b->ns, element) ? batch_remove(b, &element->object) : -ENOENT;
}

static long find_set(struct batch *b, struct cursor attributes, uint16_t name, uint16_t id,
		     struct nft_object **out)
{
	return nft_lookup(b, &b->table->object, KIND_SET, attributes,
			  (struct nft_naming){ 0, name, id }, out);
}

long nft_find_elements_set(struct batch *b, struct nft_set **out)
{
	struct nft_object *set;
	TRY(nft_find_table(b));
	TRY(find_set(b, b->attributes, NFTA_SET_ELEM_LIST_SET, NFTA_SET_ELEM_LIST_SET_ID, &set));
	*out = set_of(set);
	return 0;
}

static long change_elements(struct batch *b, bool adds)
{
	struct cursor list = attribute(b->attributes, NFTA_SET_ELEM_LIST_ELEMENTS), one;
	struct nft_set *set;
	TRY(list.at || !adds ? nft_find_elements_set(b, &set) : -EINVAL);
	if (set->object.references && (set->flags & (NFT_SET_CONSTANT | NFT_SET_ANONYMOUS)))
		return -EBUSY;
	if (!list.at)
		return batch_remove_all(b, &set->elements);
	for (uint16_t type; TRY(netlink_next_attribute(&list, &type, &one));)
		TRY((adds ? add_element : delete_element)(b, set, one));
	return 0;
}

long nft_new_elements(struct batch *b)
{
	return change_elements(b, true);
}

long nft_delete_elements(struct batch *b)
{
	return change_elements(b, false);
}

void element_list(const struct net_ns *ns, const struct nft_element *element, struct text *out)
{
	const struct nft_set *set = set_of(element->object.parent);
	const struct nft_data key = { .bytes = cursor_of(element_key(element), set->key_len) };
	if (!is_live(ns, element))
		return;
	NEST(out, NFTA_LIST_ELEM);
	if (element_flags(element) != NFT_SET_ELEM_CATCHALL)
		data_list(&key, NFTA_SET_ELEM_KEY, out);
	if (has_attribute(element->object.given, NFTA_SET_ELEM_DATA) || element->data.bytes.left)
		data_list(&element->data, NFTA_SET_ELEM_DATA, out);
	if (element_flags(element))
		attribute_put_be32(out, NFTA_SET_ELEM_FLAGS, element_flags(element));
	if (element->timeout != set->timeout && element_flags(element) != NFT_SET_ELEM_INTERVAL_END)
		attribute_put_be64(out, NFTA_SET_ELEM_TIMEOUT, element->timeout);
	if (element->expires_at != NEVER)
		attribute_put_be64(
			out, NFTA_SET_ELEM_EXPIRATION,
			(uint64_t)MAX((element->expires_at - ns->now) / MILLISECOND, 1L));
	attributes_copy(out, element->object.given,
			1 << NFTA_SET_ELEM_KEY_END | 1 << NFTA_SET_ELEM_USERDATA);
}

static long bind_set(struct batch *b, struct expression *e, uint16_t name, uint16_t id,
		     uint16_t key_register)
{
	TRY(find_set(b, e->given, name, id, &e->data.target));
	const struct nft_set *set = set_of(e->data.target);
	if ((set->flags & NFT_SET_ANONYMOUS) && set->object.references)
		return -EBUSY;
	e->len = (uint8_t)set->data_len;
	e->extra_steps = has_ranges(set) ? RANGES_MAX : 0;
	return register_parse(e->given, key_register, set->key_len, &e->source);
}

static long lookup_parse(struct batch *b, struct expression *e)
{
	TRY(bind_set(b, e, NFTA_LOOKUP_SET, NFTA_LOOKUP_SET_ID, NFTA_LOOKUP_SREG));
	const struct nft_set *set = set_of(e->data.target);
	uint32_t destination = 0;
	bool maps = attribute_be32(e->given, NFTA_LOOKUP_DREG, &destination) == 0;
	e->operation = maps;
	e->flags = attribute_be32_or(e->given, NFTA_LOOKUP_FLAGS, 0);
	if (e->flags > NFT_LOOKUP_F_INV || (maps && (e->flags || !(set->flags & NFT_SET_MAP))))
		return -EINVAL;
	if (maps && set->has_verdicts)
		return destination == NFT_REG_VERDICT ? 0 : -EINVAL;
	return maps ? register_parse(e->given, NFTA_LOOKUP_DREG, e->len, &e->destination) : 0;
}

static int lookup_run(struct expression *e, struct evaluation *v)
{
	struct nft_set *set = set_of(e->data.target);
	const struct nft_element *found = search(v->p->ns, set, v->registers + e->source);
	if (e->flags & NFT_LOOKUP_F_INV)
		return go_on_if(!found && !is_live(v->p->ns, set->catch_all));
	found = found ?: set->catch_all;
	if (!is_live(v->p->ns, found))
		return NFT_BREAK;
	return e->operation ? data_apply(&found->data, e, v) : NFT_CONTINUE;
}

// Both expressions have the set's name as their first attribute.
static void list_set_name(const struct expression *e, struct text *out)
{
	attribute_put_string(out, NFTA_LOOKUP_SET, e->data.target->name);
}

const struct expression_type lookup_type = { "lookup",
					     NFTA_LOOKUP_FLAGS,
					     lookup_parse,
					     lookup_run,
					     1 << NFTA_LOOKUP_SET | 1 << NFTA_LOOKUP_SET_ID,
					     list_set_name };

static long dynset_parse(struct batch *b, struct expression *e)
{
	TRY(attribute_be32(e->given, NFTA_DYNSET_OP, &e->operation));
	TRY(bind_set(b, e, NFTA_DYNSET_SET_NAME, NFTA_DYNSET_SET_ID, NFTA_DYNSET_SREG_KEY));
	const struct nft_set *set = set_of(e->data.target);
	e->flags = attribute_be32_or(e->given, NFTA_DYNSET_FLAGS, 0);
	e->number = attribute_be64(e->given, NFTA_DYNSET_TIMEOUT);
	if (set->flags & NFT_SET_CONSTANT)
		return -EBUSY;
	if (e->operation > NFT_DYNSET_OP_DELETE || e->flags > NFT_DYNSET_F_INV ||
	    set->has_verdicts || (set->flags & NFT_SET_INTERVAL) ||
	    has_attribute(e->given, NFTA_DYNSET_EXPR) ||
	    (e->number && !(set->flags & NFT_SET_TIMEOUT)))
		return -EOPNOTSUPP;
	return e->len ? register_parse(e->given, NFTA_DYNSET_SREG_DATA, e->len, &e->destination)
		      : 0;
}

static void element_free(struct net_ns *ns, struct nft_element *element)
{
	nft_unlink(ns, &element->object);
	nft_object_put(&element->object);
}

// Each addition looks at a few elements in turn, and so frees them faster than it makes them.
static void free_some_expired(struct net_ns *ns, struct nft_set *set)
{
	for (int i = 0; i < EXPIRY_STEPS && (set->flags & NFT_SET_TIMEOUT) && set->object.children;
	     i++) {
		struct nft_element *first =
			LIST_FIRST_ITEM(&set->elements, struct nft_element, object.node);
		if (is_live(ns, first)) {
			list_remove(&set->elements, &first->object.node);
			list_append(&set->elements, &first->object.node);
		} else {
			element_free(ns, first);
		}
	}
}

static long dynset_change(struct expression *e, struct evaluation *v)
{
	struct net_ns *ns = v->p->ns;
	struct nft_set *set = set_of(e->data.target);
	uint8_t buffer[ELEMENT_NAME_MAX];
	struct cursor name = name_of_key(set, v->registers + e->source, buffer);
	struct nft_element *element = find_exact(ns, set, name);
	if (element && (!is_live(ns, element) || e->operation == NFT_DYNSET_OP_DELETE))
		element_free(ns, MOVE(element));
	if (e->operation == NFT_DYNSET_OP_DELETE || (element && e->operation == NFT_DYNSET_OP_ADD))
		return 0;
	if (!element) {
		struct nft_object *made;
		free_some_expired(ns, set);
		if (set->object.children >= (set->size ?: DYNAMIC_SIZE))
			return -ENFILE;
		TRY(nft_object_new(ns, &set->object, KIND_ELEMENT, sizeof *element + e->len, name,
				   cursor_of(NULL, 0), &made));
		element = element_of(made);
		element->data.bytes = cursor_of(
			memcpy(element + 1, v->registers + e->destination, e->len), e->len);
		element->timeout = e->number ?: set->timeout;
		nft_link(ns, made, NULL);
	}
	element->expires_at =
		after_milliseconds(ns, element->timeout ? e->number ?: set->timeout : 0);
	return 0;
}

static int dynset_run(struct expression *e, struct evaluation *v)
{
	return go_on_if((dynset_change(e, v) == 0) !=
			(e->flags && e->operation != NFT_DYNSET_OP_DELETE));
}

const struct expression_type dynset_type = { "dynset",
					     NFTA_DYNSET_FLAGS,
					     dynset_parse,
					     dynset_run,
					     1 << NFTA_DYNSET_SET_NAME | 1 << NFTA_DYNSET_SET_ID,
					     list_set_name };
