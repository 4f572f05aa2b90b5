// The messages that add and delete tables, chains, counters and rules.
#include "net/netfilter/ruleset.h"

const struct nft_naming nft_namings[KINDS] = {
	[KIND_TABLE] = { NFTA_TABLE_HANDLE, NFTA_TABLE_NAME },
	[KIND_CHAIN] = { NFTA_CHAIN_HANDLE, NFTA_CHAIN_NAME, NFTA_CHAIN_ID },
	[KIND_COUNTER] = { NFTA_OBJ_HANDLE, NFTA_OBJ_NAME },
	[KIND_SET] = { NFTA_SET_HANDLE, NFTA_SET_NAME, NFTA_SET_ID },
	[KIND_RULE] = { NFTA_RULE_HANDLE, 0, NFTA_RULE_ID },
};

const char *const chain_type_names[] = {
	[CHAIN_FILTER] = "filter", [CHAIN_ROUTE] = "route", [CHAIN_NAT] = "nat"
};

// Every message has the table's name as its first attribute.
long nft_find_table(struct batch *b)
{
	struct nft_object *table;
	TRY(nft_lookup(b, NULL, KIND_TABLE, b->attributes,
		       (struct nft_naming){ .name = NFTA_TABLE_NAME }, &table));
	b->table = table_of(table);
	return 0;
}

static long find_rules_chain(struct batch *b, struct nft_object **out)
{
	TRY(nft_find_table(b));
	return nft_lookup(b, &b->table->object, KIND_CHAIN, b->attributes,
			  (struct nft_naming){ 0, NFTA_RULE_CHAIN, NFTA_RULE_CHAIN_ID }, out);
}

long nft_find_named(struct batch *b, enum nft_kind kind, struct nft_object **out)
{
	struct nft_object *parent = NULL;
	if (kind == KIND_RULE) {
		TRY(find_rules_chain(b, &parent));
	} else if (kind != KIND_TABLE) {
		TRY(nft_find_table(b));
		parent = &b->table->object;
	}
	if (kind == KIND_COUNTER &&
	    attribute_be32_or(b->attributes, NFTA_OBJ_TYPE, 0) != NFT_OBJECT_COUNTER)
		return -ENOENT;
	return nft_lookup(b, parent, kind, b->attributes, nft_namings[kind], out);
}

// Of an object that is there already.
static long check_update(const struct batch *b)
{
	if (b->header.nlmsg_flags & NLM_F_EXCL)
		return -EEXIST;
	return b->header.nlmsg_flags & NLM_F_REPLACE ? -EOPNOTSUPP : 0;
}

long nft_new_table(struct batch *b)
{
	struct cursor name = attribute_string(b->attributes, NFTA_TABLE_NAME);
	uint32_t flags = attribute_be32_or(b->attributes, NFTA_TABLE_FLAGS, 0);
	if (b->family != NFPROTO_IPV4 && b->family != NFPROTO_IPV6 && b->family != NFPROTO_INET)
		return -EOPNOTSUPP;
	if (!name.left)
		return -EINVAL;
	// The process that owns a table of the host's is not ours to watch.
	if ((b->origin == FROM_HOST ? 0 : flags) & ~NFT_TABLE_F_DORMANT)
		return -EOPNOTSUPP;
	struct nft_table *old = table_of(nft_find(b, NULL, KIND_TABLE, name));
	if (old) {
		TRY(check_update(b));
		return has_attribute(b->attributes, NFTA_TABLE_FLAGS) && flags != old->flags
			       ? batch_edit(b, &old->flags, &flags, sizeof flags)
			       : 0;
	}
	OWNED(nft_object) made = NULL;
	TRY(nft_object_new(b->ns, NULL, KIND_TABLE, sizeof(struct nft_table), name, b->attributes,
			   &made));
	table_of(made)->family = b->family;
	table_of(made)->is_hosts = b->origin == FROM_HOST;
	table_of(made)->flags = flags;
	return batch_add(b, &made, nft_namings[KIND_TABLE], NULL);
}

static long parse_hook(const struct batch *b, struct nft_chain *out)
{
	static const uint8_t hooks[] = { [CHAIN_FILTER] = (1 << HOOKS) - 1,
					 [CHAIN_ROUTE] = 1 << HOOK_OUTPUT,
					 [CHAIN_NAT] = (IN_DNAT | IN_SNAT) >> HOOKS };
	struct cursor hook = attribute(b->attributes, NFTA_CHAIN_HOOK),
		      type = attribute_string(b->attributes, NFTA_CHAIN_TYPE);
	uint32_t number, priority;
	if (attribute_be32(hook, NFTA_HOOK_HOOKNUM, &number) < 0 ||
	    attribute_be32(hook, NFTA_HOOK_PRIORITY, &priority) < 0)
		return -ENOENT;
	for (out->type = CHAIN_FILTER; type.at && !cursor_is(type, chain_type_names[out->type]);
	     out->type++)
		if (out->type == CHAIN_NAT)
			return -ENOENT;
	out->hook = number;
	out->priority = (int32_t)priority;
	if (number >= HOOKS || !(hooks[out->type] & 1 << number) ||
	    (out->type == CHAIN_NAT && out->priority <= PRIORITY_CONNTRACK))
		return -EOPNOTSUPP;
	return attributes_check(hook, NFTA_HOOK_PRIORITY);
}

static long set_policy_and_counts(struct batch *b, struct nft_chain *chain)
{
	struct cursor counters = attribute(b->attributes, NFTA_CHAIN_COUNTERS);
	struct nft_counts counts = counts_parse(counters);
	uint32_t policy;
	if (attribute_be32(b->attributes, NFTA_CHAIN_POLICY, &policy) == 0) {
		if (!chain->type)
			return -EOPNOTSUPP;
		TRY(policy > NF_ACCEPT ? -EINVAL
				       : batch_edit(b, &chain->policy, &policy, sizeof policy));
	}
	if (!counters.at || !chain->type)
		return 0;
	TRY(batch_edit(b, &chain->has_counts, &(bool){ true }, sizeof(bool)));
	return batch_edit(b, &chain->counts, &counts, sizeof counts);
}

static long update_chain(struct batch *b, struct nft_chain *chain, struct cursor name)
{
	TRY(check_update(b));
	if (has_attribute(b->attributes, NFTA_CHAIN_HOOK)) {
		struct nft_chain asked;
		TRY(chain->type ? parse_hook(b, &asked) : -EEXIST);
		if (asked.hook != chain->hook || asked.priority != chain->priority)
			return -EOPNOTSUPP;
		if (asked.type != chain->type)
			return -EEXIST;
	}
	if (name.left && has_attribute(b->attributes, NFTA_CHAIN_HANDLE))
		TRY(nft_find(b, &b->table->object, KIND_CHAIN, name)
			    ? -EEXIST
			    : batch_rename(b, &chain->object, name));
	return set_policy_and_counts(b, chain);
}

long nft_new_chain(struct batch *b)
{
	struct netfilter *nf = b->ns->netfilter;
	TRY(nft_find_table(b));
	struct cursor name = attribute_string(b->attributes, NFTA_CHAIN_NAME);
	struct nft_object *old = nft_find(b, &b->table->object, KIND_CHAIN, name);
	if (b->origin == FROM_GUEST && has_attribute(b->attributes, NFTA_CHAIN_HANDLE))
		TRY(nft_find_named(b, KIND_CHAIN, &old));
	if (attribute_be32_or(b->attributes, NFTA_CHAIN_FLAGS, 0) & ~NFT_CHAIN_BASE)
		return -EOPNOTSUPP;
	if (old)
		return update_chain(b, chain_of(old), name);
	if (!name.left)
		return -EINVAL;
	OWNED(nft_object) made = NULL;
	TRY(nft_object_new(b->ns, &b->table->object, KIND_CHAIN, sizeof(struct nft_chain), name,
			   b->attributes, &made));
	struct nft_chain *chain = chain_of(made);
	if (has_attribute(b->attributes, NFTA_CHAIN_HOOK))
		TRY(parse_hook(b, chain));
	if (chain->type && nf->hooked_count[chain->hook] == BASE_CHAINS_MAX)
		return -E2BIG;
	chain->policy = NF_ACCEPT;
	chain->serial = ++nf->last_serial;
	TRY(batch_add(b, &made, nft_namings[KIND_CHAIN], NULL));
	return set_policy_and_counts(b, chain);
}

long nft_new_counter(struct batch *b)
{
	struct cursor name = attribute_string(b->attributes, NFTA_OBJ_NAME),
		      data = attribute(b->attributes, NFTA_OBJ_DATA);
	uint32_t type;
	TRY(name.left && data.at ? attribute_be32(b->attributes, NFTA_OBJ_TYPE, &type) : -EINVAL);
	TRY(nft_find_table(b));
	if (type != NFT_OBJECT_COUNTER)
		return -ENOENT;
	if (nft_find(b, &b->table->object, KIND_COUNTER, name))
		return check_update(b);
	OWNED(nft_object) made = NULL;
	TRY(nft_object_new(b->ns, &b->table->object, KIND_COUNTER, sizeof(struct nft_counter), name,
			   b->attributes, &made));
	counter_of(made)->counts = counts_parse(data);
	return batch_add(b, &made, nft_namings[KIND_COUNTER], NULL);
}

static long parse_rule(struct batch *b, struct nft_object *chain, struct nft_object **out)
{
	struct cursor list = attribute(b->attributes, NFTA_RULE_EXPRESSIONS), one;
	uint16_t type;
	size_t count = 0;
	while (TRY(netlink_next_attribute(&list, &type, &one)))
		if (type != NFTA_LIST_ELEM || ++count > EXPRESSIONS_MAX)
			return -EINVAL;
	OWNED(nft_object) made = NULL;
	TRY(nft_object_new(b->ns, chain, KIND_RULE,
			   sizeof(struct nft_rule) + count * sizeof(struct expression),
			   cursor_of(NULL, 0), b->attributes, &made));
	struct nft_rule *rule = rule_of(made);
	for (list = attribute(made->given, NFTA_RULE_EXPRESSIONS);
	     TRY(netlink_next_attribute(&list, &type, &one));)
		TRY(expression_parse(b, one, &rule->expressions[rule->count++]));
	*out = MOVE(made);
	return 0;
}

long nft_new_rule(struct batch *b)
{
	static const struct nft_naming position = { NFTA_RULE_POSITION, 0, NFTA_RULE_POSITION_ID };
	uint16_t flags = b->header.nlmsg_flags;
	struct nft_object *chain, *beside = NULL;
	TRY(find_rules_chain(b, &chain));
	bool replaces = b->origin == FROM_GUEST && has_attribute(b->attributes, NFTA_RULE_HANDLE);
	if (replaces) {
		TRY(nft_find_named(b, KIND_RULE, &beside));
		if ((flags & (NLM_F_EXCL | NLM_F_REPLACE)) != NLM_F_REPLACE)
			return flags & NLM_F_EXCL ? -EEXIST : -EOPNOTSUPP;
	} else if (b->origin != FROM_GUEST) {
		flags = NLM_F_APPEND;
	} else if ((flags & (NLM_F_CREATE | NLM_F_REPLACE)) != NLM_F_CREATE) {
		return -EINVAL;
	} else if (nft_lookup(b, chain, KIND_RULE, b->attributes, position, &beside) == -ENOENT) {
		return -ENOENT;
	}
	OWNED(nft_object) made = NULL;
	TRY(parse_rule(b, chain, &made));
	struct list_node *next = beside ? &beside->node : chain_of(chain)->rules.first;
	if (flags & NLM_F_APPEND)
		next = beside ? beside->node.next : NULL;
	if (!replaces)
		return batch_add(b, &made, nft_namings[KIND_RULE], next);
	made->handle = beside->handle;
	TRY(batch_add(b, &made, (struct nft_naming){ .id = NFTA_RULE_ID }, next));
	return batch_remove(b, beside);
}

static long delete_tables(struct batch *b)
{
	struct cursor name = attribute_string(b->attributes, NFTA_TABLE_NAME);
	LIST_FOR_EACH(table, &b->ns->netfilter->tables, struct nft_table, object.node)
		if (table->is_hosts == (b->origin == FROM_HOST) &&
		    (!b->family || table->family == b->family) &&
		    (!name.at || cursor_equal(name, table->object.name)))
			TRY(batch_remove(b, &table->object));
	return 0;
}

static long flush_rules(struct batch *b)
{
	struct nft_object *named;
	if (has_attribute(b->attributes, NFTA_RULE_CHAIN))
		return find_rules_chain(b, &named) ?: batch_remove_all(b, &chain_of(named)->rules);
	TRY(nft_find_table(b));
	LIST_FOR_EACH(chain, &b->table->chains, struct nft_chain, object.node)
		TRY(batch_remove_all(b, &chain->rules));
	return 0;
}

long nft_delete(struct batch *b, enum nft_kind kind)
{
	if (kind == KIND_ELEMENT)
		return nft_delete_elements(b);
	struct nft_naming naming = nft_namings[kind];
	bool is_named = has_attribute(b->attributes, naming.handle) ||
			has_attribute(b->attributes, naming.name ?: naming.id);
	if (kind == KIND_TABLE && (!is_named || !b->family))
		return delete_tables(b);
	if (kind == KIND_RULE && !is_named)
		return flush_rules(b);
	struct nft_object *object;
	TRY(nft_find_named(b, kind, &object));
	if (((b->header.nlmsg_flags & NLM_F_NONREC) && object->children) ||
	    (kind != KIND_CHAIN && object->references))
		return -EBUSY;
	return batch_remove(b, object);
}
