// The objects of nftables, and the batches that change them.
#pragma once

#include "net/netfilter/attribute.h"
#include "net/netfilter/conntrack.h"

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

enum {
	OBJECTS_MAX = 1 << 20,
	BASE_CHAINS_MAX = 1024,	     // at one hook
	CHAIN_DEPTH_MAX = 16,	     // with the base chain
	STEPS_AT_HOOK_MAX = 1 << 24, // for a packet that takes every jump: expressions and ranges
	RANGES_MAX = 4096,	     // in a set of concatenated ones
	EXPRESSIONS_MAX = 128,	     // in a rule
	SIGHTINGS_MAX = 65536,	     // addresses that the match "recent" remembers
	OBJECT_BYTES_MAX = 16 << 10,
	REGISTER_BYTES = NFT_REG32_COUNT * NFT_REG32_SIZE,
};

enum { PRIORITY_CONNTRACK = -200 };

// In an order in which each needs only those before it.
enum nft_kind { KIND_TABLE, KIND_CHAIN, KIND_COUNTER, KIND_SET, KIND_ELEMENT, KIND_RULE, KINDS };
// An id names an object within the batch that makes it.
enum nft_key { BY_NAME, BY_HANDLE, BY_ID, KEYS };

// Where expressions may stand: a bit for each hook, and another for its chains of type nat.
#define IN_NAT(hook) (1U << (HOOKS + (hook)))
#define AT_HOOK(hook) (1U << (hook) | IN_NAT(hook))
enum {
	IN_DNAT = IN_NAT(HOOK_PREROUTING) | IN_NAT(HOOK_OUTPUT),
	IN_SNAT = IN_NAT(HOOK_POSTROUTING) | IN_NAT(HOOK_INPUT),
};

// What a packet may meet from an object on.
struct reach {
	uint64_t batch; // that worked it out
	uint32_t steps;
	uint16_t barred[2]; // places, by nftables' own expressions and by iptables'
	uint8_t depth;
};

struct nft_object {
	enum nft_kind kind;
	struct nft_table *table;
	struct nft_object *parent; // NULL for a table
	struct list *siblings;
	struct list_node node;
	struct hash_node keys[KEYS];
	struct cursor name; // its own allocation; for an element, the flags and the key
	uint64_t handle, id;
	uint32_t children, references;
	struct reach reach;
	struct cursor given; // the attributes that made it
};

struct nft_counts {
	uint64_t packets, bytes;
};

struct nft_table {
	struct nft_object object;
	uint8_t family;
	bool is_hosts; // the guest can neither see nor change it
	uint32_t flags;
	uint64_t last_handle;
	struct list chains, counters, sets;
};

struct nft_chain {
	struct nft_object object;
	struct list rules;
	// The rest is for a base chain.
	enum chain_type { CHAIN_REGULAR, CHAIN_FILTER, CHAIN_ROUTE, CHAIN_NAT } type;
	enum ip_hook hook;
	int32_t priority;
	uint64_t serial;
	struct list_node hook_node;
	uint32_t policy;
	bool has_counts;
	struct nft_counts counts; // of the packets that met the policy
};

struct nft_counter {
	struct nft_object object;
	struct nft_counts counts;
};

struct nft_set {
	struct nft_object object;
	struct list elements;
	struct tree bounds; // of intervals, in the order of their keys
	struct nft_element *catch_all;
	uint32_t flags, key_len, data_len, size;
	bool has_verdicts;
	uint8_t field_count, field_lens[NFT_REG32_COUNT];
	uint64_t timeout; // in milliseconds
};

// A verdict or bytes.
struct nft_data {
	int verdict;
	struct nft_object *target; // the chain to jump to
	struct cursor bytes;	   // `at` is NULL for a verdict
};

struct nft_element {
	struct nft_object object;
	struct tree_node bound_node;
	struct nft_data data;
	uint64_t timeout;
	int64_t expires_at;
};

struct token_bucket {
	double tokens, capacity, per_nanosecond;
	int64_t filled_at;
};

// Each type uses the fields that it needs. Registers are offsets in bytes.
struct expression {
	const struct expression_type *type;
	struct cursor given;
	struct nft_data data; // its target may be any object, which it holds a reference to
	struct cursor second;
	uint32_t operation, flags, offset;
	uint8_t source, destination, len;
	uint8_t tracks; // the family whose connections it needs to be tracked, or 0
	uint16_t barred[2], extra_steps;
	const struct xt_extension *extension;
	void *info; // an allocation
	union {
		struct nft_counts counts;
		struct token_bucket bucket;
		uint8_t range_registers[4];
		uint64_t number;
	};
};

struct nft_rule {
	struct nft_object object;
	size_t count;
	struct expression expressions[];
};

struct netfilter {
	struct list tables;
	struct hash_table index[KEYS];
	struct list hooked[HOOKS][2]; // base chains by priority; those of type nat are apart
	size_t object_count, hooked_count[HOOKS];
	size_t trackers[2]; // expressions that need connections of IPv6, and of IPv4
	uint64_t batches, last_handle, last_serial;
	uint32_t generation;
	struct hash_table sightings;
	struct list sightings_by_age;
	struct conntrack conntrack;
};

enum batch_origin { FROM_GUEST, FROM_SNAPSHOT, FROM_HOST };

struct batch {
	struct net_ns *ns;
	enum batch_origin origin; // all but the guest give listings, whose handles are kept
	struct list log;
	size_t extensions; // of what packets can reach
	// The message in hand.
	struct nlmsghdr header;
	uint8_t family;
	struct cursor attributes;
	struct nft_table *table;
	char expression[32]; // the name of the one that is being parsed, or empty
};

// A packet in a chain.
struct evaluation {
	struct passage *p;
	uint8_t registers[REGISTER_BYTES];
	struct writer ip_header;   // filled when it is first read
	struct nft_object *target; // of NFT_JUMP or NFT_GOTO
};

struct expression_type {
	const char *name;
	uint16_t last_attribute;
	long (*parse)(struct batch *, struct expression *);
	int (*run)(struct expression *, struct evaluation *); // gives a verdict
	// Optional: lists the attributes that have a bit here, in place of those that were given.
	uint32_t live;
	void (*list)(const struct expression *, struct text *out);
};

#define DEFINE_KIND(name)                                                     \
	static inline struct nft_##name *name##_of(struct nft_object *object) \
	{                                                                     \
		return ITEM_OF(object, struct nft_##name, object);            \
	}
DEFINE_KIND(table)
DEFINE_KIND(chain)
DEFINE_KIND(counter)
DEFINE_KIND(set)
DEFINE_KIND(element)
DEFINE_KIND(rule)
#undef DEFINE_KIND

// ruleset.c
MUST_USE long netfilter_prepare(struct net_ns *ns);
// Among the children of `parent`, or without one among the tables of the message's family.
struct nft_object *nft_find(const struct batch *b, struct nft_object *parent, enum nft_kind kind,
			    struct cursor name);
struct nft_object *nft_find_number(const struct batch *b, struct nft_object *parent,
				   enum nft_kind kind, enum nft_key key, uint64_t number);
// By the first of these attributes that is there. A type of 0 stands for none.
struct nft_naming {
	uint16_t handle, name, id;
};
MUST_USE long nft_lookup(const struct batch *b, struct nft_object *parent, enum nft_kind kind,
			 struct cursor attributes, struct nft_naming naming,
			 struct nft_object **out);
// `size` is that of the struct that starts with it. It is not yet in the rule set.
MUST_USE long nft_object_new(struct net_ns *ns, struct nft_object *parent, enum nft_kind kind,
			     size_t size, struct cursor name, struct cursor given,
			     struct nft_object **out);
void nft_object_put(struct nft_object *object);
DEFINE_OWNED(nft_object)
// These two are not logged.
void nft_link(struct net_ns *ns, struct nft_object *object, struct list_node *next);
void nft_unlink(struct net_ns *ns, struct nft_object *object);

void batch_begin(struct batch *b);
// Takes the object, and puts it before `next`, or last if that is NULL.
MUST_USE long batch_add(struct batch *b, struct nft_object **object, struct nft_naming naming,
			struct list_node *next);
// With all that it holds. -EBUSY if something else refers to it.
MUST_USE long batch_remove(struct batch *b, struct nft_object *object);
MUST_USE long batch_remove_all(struct batch *b, struct list *objects);
MUST_USE long batch_rename(struct batch *b, struct nft_object *object, struct cursor name);
MUST_USE long batch_edit(struct batch *b, void *field, const void *value, size_t size);
// Checks the outcome, and then calls `added`, if there is one, for each new object.
MUST_USE long batch_commit(struct batch *b,
			   void (*added)(void *context, const struct nlmsghdr *,
					 struct nft_object *),
			   void *context);
// Undoes what was not committed.
void batch_end(struct batch *b);

// reach.c: refuses loops, and expressions that can be reached from where they may not stand.
MUST_USE long nft_check_reach(const struct netfilter *nf);

// change.c: each serves the message in hand.
MUST_USE long nft_find_table(struct batch *b);
MUST_USE long nft_new_table(struct batch *b);
MUST_USE long nft_new_chain(struct batch *b);
MUST_USE long nft_new_counter(struct batch *b);
MUST_USE long nft_new_rule(struct batch *b);
MUST_USE long nft_delete(struct batch *b, enum nft_kind kind);
// The one object that the message names.
MUST_USE long nft_find_named(struct batch *b, enum nft_kind kind, struct nft_object **out);
extern const struct nft_naming nft_namings[KINDS];
extern const char *const chain_type_names[];

// set.c
MUST_USE long nft_new_set(struct batch *b);
MUST_USE long nft_new_elements(struct batch *b);
MUST_USE long nft_delete_elements(struct batch *b);
MUST_USE long nft_find_elements_set(struct batch *b, struct nft_set **out);
// The one that has, or holds, the key in these attributes.
MUST_USE long set_get(struct batch *b, struct nft_set *set, struct cursor attributes,
		      struct nft_element **out);
void set_index(struct nft_element *element, bool adds);
void element_list(const struct net_ns *ns, const struct nft_element *element, struct text *out);
extern const struct expression_type lookup_type, dynset_type;

// list.c: each puts the body of one message in `out`, and calls `take`.
struct listing {
	struct net_ns *ns;
	bool resets; // the counters
	long (*take)(void *context, uint16_t type, struct cursor body);
	void *context;
};
MUST_USE long nft_list(const struct listing *l, struct nft_object *object);
// Those of the tables that `filter`'s message selects.
MUST_USE long nft_list_all(const struct listing *l, const struct batch *filter, enum nft_kind kind);

// nfnetlink.c: makes the objects of a listing.
MUST_USE long nft_load(struct batch *b, struct cursor messages);

// expression.c
MUST_USE long expression_parse(struct batch *b, struct cursor attributes, struct expression *out);
void expression_list(const struct expression *e, struct text *out);
MUST_USE long register_parse(struct cursor attributes, uint16_t type, size_t len, uint8_t *out);
// Fills the rest of the last register with zeros, and gives NFT_CONTINUE.
int register_store(const struct expression *e, struct evaluation *v, const void *bytes);
MUST_USE long data_parse(struct batch *b, struct cursor attributes, struct nft_data *out);
void data_list(const struct nft_data *data, uint16_t type, struct text *out);
int data_apply(const struct nft_data *data, const struct expression *e, struct evaluation *v);
struct nft_counts counts_parse(struct cursor attributes);
void counts_list(struct nft_counts counts, struct text *out);
void counts_add(struct nft_counts *counts, const struct packet *packet);
extern const struct expression_type counter_type;

// inspect.c: the expressions that read a packet, and what is known about it.
extern const struct expression_type payload_type, meta_type, ct_type, fib_type;
// `offset` is from the transport's header.
MUST_USE long packet_read(const struct packet *packet, size_t offset, void *out, size_t len);
// RTN_LOCAL and so on. With an interface, only its own addresses are local.
unsigned address_type(struct net_ns *ns, struct ip_address address,
		      const struct interface *interface);
// As the namespace's owner numbers them. False if the packet is not from an open socket.
bool sender_ids(const struct passage *p, uint32_t *uid, uint32_t *gid);

// act.c: the expressions that decide what becomes of it.
extern const struct expression_type nat_type, masq_type, redir_type, reject_type, notrack_type,
	log_type;
enum { REJECT_WITH_RESET = -1 };
// `code` is that of ICMP's "destination unreachable". Gives NF_DROP.
int reject_packet(const struct passage *p, int code);
int skip_tracking(struct passage *p);

// xtables.c
extern const struct expression_type match_type, target_type;
// Gives the best revision there is, if there is the one asked for.
MUST_USE long xt_find_revision(uint8_t family, struct cursor name, uint32_t revision,
			       bool is_target);

// recent.c
MUST_USE long recent_check(struct batch *b, struct expression *e);
int recent_match(struct expression *e, struct passage *p);
void recent_forget_all(struct netfilter *nf);

static inline void batch_name_expression(struct batch *b, struct cursor name)
{
	memset(b->expression, 0, sizeof b->expression);
	IGNORE(cur_bytes(&name, b->expression, MIN(name.left, sizeof b->expression - 1)));
}

static inline int go_on_if(bool matches)
{
	return matches ? NFT_CONTINUE : NFT_BREAK;
}

static inline uint32_t packet_size(const struct packet *packet)
{
	return (uint32_t)(ip_header_size(packet->destination) + packet_len(packet));
}
