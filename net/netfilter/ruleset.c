// The tree of objects with its indexes, and the log that undoes a batch.
#include "net/netfilter/ruleset.h"

struct step {
	struct list_node node;
	enum { ADDED, REMOVED, RENAMED, EDITED } kind;
	struct nft_object *object;
	union {
		struct nlmsghdr cause;	// ADDED
		struct list_node *next; // REMOVED
		struct cursor old_name;
		struct {
			void *field;
			size_t size;
			uint8_t old[sizeof(struct nft_counts)];
		};
	};
};

long netfilter_prepare(struct net_ns *ns)
{
	if (!ns->netfilter && (ns->netfilter = NEW(ns->account, struct netfilter)))
		ns->netfilter->generation = 1;
	return ns->netfilter ? 0 : -ENOMEM;
}

struct conntrack *conntrack_of(struct net_ns *ns)
{
	return &ns->netfilter->conntrack;
}

// Names are unique within this.
static uintptr_t scope_of(const struct nft_object *parent, uint8_t family, bool is_hosts)
{
	return parent ? (uintptr_t)parent : (uintptr_t)family << 1 | is_hosts;
}

static uintptr_t own_scope(const struct nft_object *object)
{
	return scope_of(object->parent, object->table->family, object->table->is_hosts);
}

// Empty if it has none.
static struct cursor own_key(const struct nft_object *object, enum nft_key key)
{
	const uint64_t *number = key == BY_HANDLE ? &object->handle : &object->id;
	return key == BY_NAME ? object->name : cursor_of(number, *number ? sizeof *number : 0);
}

static struct nft_object *find(const struct batch *b, struct nft_object *parent, enum nft_kind kind,
			       enum nft_key key, struct cursor value)
{
	uintptr_t scope = scope_of(parent, b->family, b->origin == FROM_HOST);
	uint64_t hash = hash_bytes(value.at, value.left, scope);
	for (struct hash_node *node = hash_first(&b->ns->netfilter->index[key], hash); node;
	     node = hash_next(node)) {
		struct nft_object *object = container_of(node - key, struct nft_object, keys);
		if (object->kind == kind && own_scope(object) == scope &&
		    cursor_equal(own_key(object, key), value))
			return object;
	}
	return NULL;
}

struct nft_object *nft_find(const struct batch *b, struct nft_object *parent, enum nft_kind kind,
			    struct cursor name)
{
	return find(b, parent, kind, BY_NAME, name);
}

struct nft_object *nft_find_number(const struct batch *b, struct nft_object *parent,
				   enum nft_kind kind, enum nft_key key, uint64_t number)
{
	number |= key == BY_ID ? b->ns->netfilter->batches << 32 : 0;
	return find(b, parent, kind, key, cursor_of(&number, sizeof number));
}

long nft_lookup(const struct batch *b, struct nft_object *parent, enum nft_kind kind,
		struct cursor attributes, struct nft_naming naming, struct nft_object **out)
{
	struct cursor name =
		naming.name ? attribute_string(attributes, naming.name) : cursor_of(NULL, 0);
	bool has_handle = naming.handle && has_attribute(attributes, naming.handle);
	uint32_t id;
	bool has_id = naming.id && attribute_be32(attributes, naming.id, &id) == 0;
	struct nft_object *found = NULL;
	if (has_handle)
		found = nft_find_number(b, parent, kind, BY_HANDLE,
					attribute_be64(attributes, naming.handle));
	else if (name.at)
		found = nft_find(b, parent, kind, name);
	if (!found && !has_handle && has_id)
		found = nft_find_number(b, parent, kind, BY_ID, id);
	if (!found)
		return has_handle || name.at || has_id ? -ENOENT : -EINVAL;
	*out = found;
	return 0;
}

static long name_copy(struct net_ns *ns, struct cursor name, struct cursor *out)
{
	if (name.left >= NFT_NAME_MAXLEN)
		return -ERANGE;
	*out = cursor_of(name.left ? mem_dup(ns->account, name.at, name.left) : NULL, name.left);
	return name.left && !out->at ? -ENOMEM : 0;
}

static struct list *siblings_in(struct netfilter *nf, struct nft_object *parent, enum nft_kind kind)
{
	switch (kind) {
	case KIND_TABLE:
		return &nf->tables;
	case KIND_CHAIN:
		return &table_of(parent)->chains;
	case KIND_COUNTER:
		return &table_of(parent)->counters;
	case KIND_SET:
		return &table_of(parent)->sets;
	case KIND_ELEMENT:
		return &set_of(parent)->elements;
	default:
		return &chain_of(parent)->rules;
	}
}

long nft_object_new(struct net_ns *ns, struct nft_object *parent, enum nft_kind kind, size_t size,
		    struct cursor name, struct cursor given, struct nft_object **out)
{
	if (ns->netfilter->object_count >= OBJECTS_MAX)
		return -ENOSPC;
	OWNED(nft_object) object = mem_alloc_object(ns->account, USE_SOCKETS, size + given.left);
	if (!object)
		return -ENOMEM;
	object->kind = kind;
	object->parent = parent;
	object->table = parent ? parent->table : table_of(object);
	object->siblings = siblings_in(ns->netfilter, parent, kind);
	if (given.left)
		object->given =
			cursor_of(memcpy((char *)object + size, given.at, given.left), given.left);
	TRY(name_copy(ns, name, &object->name));
	*out = MOVE(object);
	return 0;
}

void nft_object_put(struct nft_object *object)
{
	for (size_t i = 0; object->kind == KIND_RULE && i < rule_of(object)->count; i++)
		mem_free(rule_of(object)->expressions[i].info);
	mem_free((void *)object->name.at);
	mem_free(object);
}

// As on Linux, the newer of two with one priority comes first.
static void hook_chain(struct netfilter *nf, struct nft_chain *chain, int change)
{
	struct list *hooked = &nf->hooked[chain->hook][chain->type == CHAIN_NAT];
	nf->hooked_count[chain->hook] += (size_t)change;
	if (change < 0) {
		list_remove(hooked, &chain->hook_node);
		return;
	}
	struct list_node *next = NULL;
	LIST_FOR_EACH(other, hooked, struct nft_chain, hook_node)
		if (!next &&
		    (other->priority > chain->priority ||
		     (other->priority == chain->priority && other->serial < chain->serial)))
			next = &other->hook_node;
	list_insert(hooked, next, &chain->hook_node);
}

static void refer(const struct nft_data *data, int change)
{
	if (data->target)
		data->target->references += (uint32_t)change;
}

// `change` is 1 as it enters the rule set, and -1 as it leaves.
static void account_for(struct netfilter *nf, struct nft_object *object, int change)
{
	nf->object_count += (size_t)change;
	if (object->parent)
		object->parent->children += (uint32_t)change;
	for (enum nft_key key = 0; key < KEYS; key++) {
		struct cursor value = own_key(object, key);
		if (value.left && change > 0)
			hash_insert(&nf->index[key], &object->keys[key],
				    hash_bytes(value.at, value.left, own_scope(object)));
		else if (value.left)
			hash_remove(&nf->index[key], &object->keys[key]);
	}
	if (object->kind == KIND_CHAIN && chain_of(object)->type)
		hook_chain(nf, chain_of(object), change);
	if (object->kind == KIND_ELEMENT) {
		set_index(element_of(object), change > 0);
		refer(&element_of(object)->data, change);
	}
	for (size_t i = 0; object->kind == KIND_RULE && i < rule_of(object)->count; i++) {
		const struct expression *e = &rule_of(object)->expressions[i];
		refer(&e->data, change);
		nf->trackers[false] += e->tracks && e->tracks != NFPROTO_IPV4 ? (size_t)change : 0;
		nf->trackers[true] += e->tracks && e->tracks != NFPROTO_IPV6 ? (size_t)change : 0;
	}
}

void nft_link(struct net_ns *ns, struct nft_object *object, struct list_node *next)
{
	list_insert(object->siblings, next, &object->node);
	account_for(ns->netfilter, object, 1);
}

void nft_unlink(struct net_ns *ns, struct nft_object *object)
{
	list_remove(object->siblings, &object->node);
	account_for(ns->netfilter, object, -1);
}

static void swap_name(struct net_ns *ns, struct nft_object *object, struct cursor *name)
{
	account_for(ns->netfilter, object, -1);
	SWAP(object->name, *name);
	account_for(ns->netfilter, object, 1);
}

void batch_begin(struct batch *b)
{
	b->ns->netfilter->batches++;
}

static long log_step(struct batch *b, struct step step)
{
	struct step *logged = mem_dup(b->ns->account, &step, sizeof step);
	if (!logged)
		return -ENOMEM;
	list_prepend(&b->log, &logged->node);
	return 0;
}

long batch_add(struct batch *b, struct nft_object **made, struct nft_naming naming,
	       struct list_node *next)
{
	struct netfilter *nf = b->ns->netfilter;
	// A listing can be longer than what it was made from, and must load.
	if (b->origin == FROM_GUEST && (*made)->given.left > OBJECT_BYTES_MAX)
		return -EFBIG;
	TRY(log_step(b, (struct step){ .kind = ADDED, .object = *made, .cause = b->header }));
	struct nft_object *object = MOVE(*made);
	uint64_t *last = object->parent ? &object->table->last_handle : &nf->last_handle;
	uint32_t id;
	if (naming.handle) {
		object->handle = b->origin == FROM_GUEST
					 ? *last + 1
					 : attribute_be64(b->attributes, naming.handle);
		*last = MAX(*last, object->handle);
	}
	if (naming.id && attribute_be32(b->attributes, naming.id, &id) == 0)
		object->id = nf->batches << 32 | id;
	nft_link(b->ns, object, next);
	b->extensions += object->kind == KIND_RULE ||
			 (object->kind == KIND_ELEMENT && element_of(object)->data.target);
	return 0;
}

long batch_remove_all(struct batch *b, struct list *objects)
{
	while (!list_is_empty(objects))
		TRY(batch_remove(b, LIST_FIRST_ITEM(objects, struct nft_object, node)));
	return 0;
}

static long remove_children(struct batch *b, struct nft_object *object)
{
	if (object->kind == KIND_CHAIN)
		return batch_remove_all(b, &chain_of(object)->rules);
	if (object->kind == KIND_SET)
		return batch_remove_all(b, &set_of(object)->elements);
	if (object->kind != KIND_TABLE)
		return 0;
	struct nft_table *table = table_of(object);
	LIST_FOR_EACH(chain, &table->chains, struct nft_chain, object.node)
		TRY(batch_remove_all(b, &chain->rules));
	TRY(batch_remove_all(b, &table->sets));
	TRY(batch_remove_all(b, &table->counters));
	return batch_remove_all(b, &table->chains);
}

static bool is_unused_anonymous_set(struct nft_object *object)
{
	return object && object->kind == KIND_SET && object->node.linked && !object->references &&
	       (set_of(object)->flags & NFT_SET_ANONYMOUS);
}

long batch_remove(struct batch *b, struct nft_object *object)
{
	TRY(remove_children(b, object));
	if (object->references)
		return -EBUSY;
	TRY(log_step(
		b, (struct step){ .kind = REMOVED, .object = object, .next = object->node.next }));
	nft_unlink(b->ns, object);
	for (size_t i = 0; object->kind == KIND_RULE && i < rule_of(object)->count; i++)
		if (is_unused_anonymous_set(rule_of(object)->expressions[i].data.target))
			TRY(batch_remove(b, rule_of(object)->expressions[i].data.target));
	return 0;
}

long batch_rename(struct batch *b, struct nft_object *object, struct cursor name)
{
	TRY(name_copy(b->ns, name, &name));
	long logged = log_step(
		b, (struct step){ .kind = RENAMED, .object = object, .old_name = object->name });
	if (logged == 0)
		swap_name(b->ns, object, &name);
	else
		mem_free((void *)name.at);
	return logged;
}

long batch_edit(struct batch *b, void *field, const void *value, size_t size)
{
	struct step step = { .kind = EDITED, .field = field, .size = size };
	CHECK(size <= sizeof step.old);
	memcpy(step.old, field, size);
	TRY(log_step(b, step));
	memcpy(field, value, size);
	return 0;
}

// The first hook and the last see every packet that any hook does: they tell where it came from.
static void choose_hooks(struct net_ns *ns)
{
	const struct netfilter *nf = ns->netfilter;
	unsigned hooks = nf->trackers[false] || nf->trackers[true]
				 ? 1U << HOOK_INPUT | 1U << HOOK_OUTPUT
				 : 0;
	for (unsigned hook = 0; hook < HOOKS; hook++)
		hooks |= (unsigned)!!nf->hooked_count[hook] << hook;
	ns->hooks = hooks ? hooks | 1U << HOOK_PREROUTING | 1U << HOOK_POSTROUTING : 0;
}

static void step_free(struct batch *b, struct step *step)
{
	if (step->kind == RENAMED)
		mem_free((void *)step->old_name.at);
	list_remove(&b->log, &step->node);
	mem_free(step);
}

long batch_commit(struct batch *b,
		  void (*added)(void *, const struct nlmsghdr *, struct nft_object *),
		  void *context)
{
	struct netfilter *nf = b->ns->netfilter;
	LIST_FOR_EACH(step, &b->log, struct step, node)
		if (step->kind == ADDED && is_unused_anonymous_set(step->object))
			return -EINVAL;
	if (b->extensions)
		TRY(nft_check_reach(nf));
	nf->generation += b->origin == FROM_GUEST && !list_is_empty(&b->log);
	nf->generation += !nf->generation;
	// Oldest first, so that no object is freed before the step that added it has been read.
	for (struct step *step; (step = ITEM_OF(b->log.last, struct step, node));
	     step_free(b, step)) {
		if (step->kind == ADDED && step->object->node.linked && added)
			added(context, &step->cause, step->object);
		if (step->kind == REMOVED)
			nft_object_put(step->object);
	}
	choose_hooks(b->ns);
	return 0;
}

void batch_end(struct batch *b)
{
	LIST_FOR_EACH(step, &b->log, struct step, node) {
		if (step->kind == ADDED) {
			nft_unlink(b->ns, step->object);
			nft_object_put(step->object);
		} else if (step->kind == REMOVED) {
			nft_link(b->ns, step->object, step->next);
		} else if (step->kind == RENAMED) {
			swap_name(b->ns, step->object, &step->old_name);
		} else {
			memcpy(step->field, step->old, step->size);
		}
		step_free(b, step);
	}
}

static void free_all(struct net_ns *ns, struct list *objects)
{
	LIST_FOR_EACH(object, objects, struct nft_object, node) {
		nft_unlink(ns, object);
		nft_object_put(object);
	}
}

void netfilter_free(struct net_ns *ns)
{
	if (!ns->netfilter)
		return;
	LIST_FOR_EACH(table, &ns->netfilter->tables, struct nft_table, object.node) {
		LIST_FOR_EACH(chain, &table->chains, struct nft_chain, object.node)
			free_all(ns, &chain->rules);
		LIST_FOR_EACH(set, &table->sets, struct nft_set, object.node)
			free_all(ns, &set->elements);
		free_all(ns, &table->sets);
		free_all(ns, &table->counters);
		free_all(ns, &table->chains);
	}
	free_all(ns, &ns->netfilter->tables);
	recent_forget_all(ns->netfilter);
	conntrack_free(ns);
	ns->hooks = 0;
	mem_free(MOVE(ns->netfilter));
}
