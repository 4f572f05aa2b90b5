// Listing a rule set, as messages that would make it again.
#include "net/netfilter/ruleset.h"

enum { ELEMENT_BYTES_ENOUGH = 2048 }; // for one message

static void list_table(const struct listing *l, struct nft_object *object, struct text *out)
{
	attribute_put_be32(out, NFTA_TABLE_FLAGS, table_of(object)->flags);
	attribute_put_be32(out, NFTA_TABLE_USE, object->children);
	attributes_copy(out, object->given, 1 << NFTA_TABLE_USERDATA);
}

static void list_chain(const struct listing *l, struct nft_object *object, struct text *out)
{
	const struct nft_chain *chain = chain_of(object);
	attribute_put_be32(out, NFTA_CHAIN_USE, object->children + object->references);
	attributes_copy(out, object->given, 1 << NFTA_CHAIN_HOOK | 1 << NFTA_CHAIN_USERDATA);
	if (!chain->type)
		return;
	const char *type = chain_type_names[chain->type];
	attribute_put_be32(out, NFTA_CHAIN_POLICY, chain->policy);
	attribute_put_string(out, NFTA_CHAIN_TYPE, cursor_of(type, strlen(type)));
	attribute_put_be32(out, NFTA_CHAIN_FLAGS, NFT_CHAIN_BASE);
	if (chain->has_counts) {
		NEST(out, NFTA_CHAIN_COUNTERS);
		counts_list(chain->counts, out);
	}
}

static void list_counter(const struct listing *l, struct nft_object *object, struct text *out)
{
	attribute_put_be32(out, NFTA_OBJ_USE, object->references);
	attributes_copy(out, object->given, 1 << NFTA_OBJ_TYPE | 1 << NFTA_OBJ_USERDATA);
	NEST(out, NFTA_OBJ_DATA);
	counts_list(counter_of(object)->counts, out);
	if (l->resets)
		counter_of(object)->counts = (struct nft_counts){ 0, 0 };
}

static void list_set(const struct listing *l, struct nft_object *object, struct text *out)
{
	attributes_copy(out, object->given,
			1 << NFTA_SET_FLAGS | 1 << NFTA_SET_KEY_TYPE | 1 << NFTA_SET_KEY_LEN |
				1 << NFTA_SET_DATA_TYPE | 1 << NFTA_SET_DATA_LEN |
				1 << NFTA_SET_POLICY | 1 << NFTA_SET_DESC |
				1 << NFTA_SET_GC_INTERVAL | 1 << NFTA_SET_USERDATA);
	if (set_of(object)->timeout)
		attribute_put_be64(out, NFTA_SET_TIMEOUT, set_of(object)->timeout);
}

static void list_rule(const struct listing *l, struct nft_object *object, struct text *out)
{
	struct nft_rule *rule = rule_of(object);
	attribute_put_string(out, NFTA_RULE_CHAIN, object->parent->name);
	if (object->node.prev)
		attribute_put_be64(
			out, NFTA_RULE_POSITION,
			container_of(object->node.prev, struct nft_object, node)->handle);
	attributes_copy(out, object->given, 1 << NFTA_RULE_USERDATA);
	NEST(out, NFTA_RULE_EXPRESSIONS);
	for (struct expression *e = rule->expressions; e < rule->expressions + rule->count; e++) {
		expression_list(e, out);
		if (l->resets && e->type == &counter_type)
			e->counts = (struct nft_counts){ 0, 0 };
	}
}

static const struct {
	uint8_t message;
	void (*list)(const struct listing *, struct nft_object *, struct text *out);
} kinds[KINDS] = {
	[KIND_TABLE] = { NFT_MSG_NEWTABLE, list_table },
	[KIND_CHAIN] = { NFT_MSG_NEWCHAIN, list_chain },
	[KIND_COUNTER] = { NFT_MSG_NEWOBJ, list_counter },
	[KIND_SET] = { NFT_MSG_NEWSET, list_set },
	[KIND_ELEMENT] = { NFT_MSG_NEWSETELEM },
	[KIND_RULE] = { NFT_MSG_NEWRULE, list_rule },
};

// With `goes_on`, it takes some of the elements that follow too, and moves *object past them.
static long list_from(const struct listing *l, struct nft_object **object, bool goes_on)
{
	struct nft_object *first = *object;
	struct nft_naming naming = nft_namings[first->kind];
	TEXT(out, l->ns->account);
	nfgenmsg_put(&out, first->table->family, (uint16_t)l->ns->netfilter->generation);
	if (first->parent)
		attribute_put_string(&out, NFTA_TABLE_NAME, first->table->object.name);
	if (naming.name)
		attribute_put_string(&out, naming.name, first->name);
	if (naming.handle)
		attribute_put_be64(&out, naming.handle, first->handle);
	*object = ITEM_OF(first->node.next, struct nft_object, node);
	if (first->kind == KIND_ELEMENT) {
		attribute_put_string(&out, NFTA_SET_ELEM_LIST_SET, first->parent->name);
		NEST(&out, NFTA_SET_ELEM_LIST_ELEMENTS);
		element_list(l->ns, element_of(first), &out);
		for (; goes_on && *object && out.len < ELEMENT_BYTES_ENOUGH;
		     *object = ITEM_OF((*object)->node.next, struct nft_object, node))
			element_list(l->ns, element_of(*object), &out);
	} else {
		kinds[first->kind].list(l, first, &out);
	}
	if (out.failed)
		return -ENOMEM;
	return l->take(l->context, NFNL_SUBSYS_NFTABLES << 8 | kinds[first->kind].message,
		       cursor_of(out.data, out.len));
}

long nft_list(const struct listing *l, struct nft_object *object)
{
	return list_from(l, &object, false);
}

static long list_each(const struct listing *l, const struct list *objects)
{
	for (struct nft_object *object = LIST_FIRST_ITEM(objects, struct nft_object, node); object;)
		TRY(list_from(l, &object, true));
	return 0;
}

// The rules of a table's chains, or the elements of its sets. Either is named by attribute 2.
static long list_grandchildren(const struct listing *l, const struct batch *filter,
			       struct nft_table *table, bool of_chains)
{
	struct cursor name = attribute_string(filter->attributes, NFTA_RULE_CHAIN);
	struct nft_object *named =
		nft_find(filter, &table->object, of_chains ? KIND_CHAIN : KIND_SET, name);
	if (name.at)
		return named ? list_each(l, of_chains ? &chain_of(named)->rules
						      : &set_of(named)->elements)
			     : 0;
	LIST_FOR_EACH(parent, of_chains ? &table->chains : &table->sets, struct nft_object, node)
		TRY(list_each(l, of_chains ? &chain_of(parent)->rules : &set_of(parent)->elements));
	return 0;
}

long nft_list_all(const struct listing *l, const struct batch *filter, enum nft_kind kind)
{
	struct cursor name = attribute_string(filter->attributes, NFTA_TABLE_NAME);
	bool by_name = name.at && kind > KIND_CHAIN; // as on Linux
	if (kind == KIND_COUNTER &&
	    attribute_be32_or(filter->attributes, NFTA_OBJ_TYPE, 0) > NFT_OBJECT_COUNTER)
		return 0;
	LIST_FOR_EACH(table, &l->ns->netfilter->tables, struct nft_table, object.node) {
		if (table->is_hosts || (filter->family && table->family != filter->family) ||
		    (by_name && !cursor_equal(name, table->object.name)))
			continue;
		if (kind == KIND_TABLE)
			TRY(nft_list(l, &table->object));
		else if (kind == KIND_RULE || kind == KIND_ELEMENT)
			TRY(list_grandchildren(l, filter, table, kind == KIND_RULE));
		else
			TRY(list_each(l, kind == KIND_CHAIN ? &table->chains
					 : kind == KIND_SET ? &table->sets
							    : &table->counters));
	}
	return 0;
}
