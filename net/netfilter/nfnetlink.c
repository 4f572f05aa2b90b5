// NETLINK_NETFILTER: which message goes where, and the frame of a batch.
#include "net/netfilter/ruleset.h"
#include "net/netlink/netlink.h"

#include <linux/netfilter/nf_tables_compat.h>

// Newer than the headers that we build with.
enum {
	GETRULE_RESET = 25,
	DESTROYTABLE,
	DESTROYCHAIN,
	DESTROYRULE,
	DESTROYSET,
	DESTROYSETELEM,
	DESTROYOBJ
};

static const struct message_type {
	enum { UNKNOWN, NEW, GET, RESET, DELETE, DESTROY } verb;
	enum nft_kind kind;
	long (*add)(struct batch *);
} message_types[] = {
	[NFT_MSG_NEWTABLE] = { NEW, KIND_TABLE, nft_new_table },
	[NFT_MSG_GETTABLE] = { GET, KIND_TABLE },
	[NFT_MSG_DELTABLE] = { DELETE, KIND_TABLE },
	[DESTROYTABLE] = { DESTROY, KIND_TABLE },
	[NFT_MSG_NEWCHAIN] = { NEW, KIND_CHAIN, nft_new_chain },
	[NFT_MSG_GETCHAIN] = { GET, KIND_CHAIN },
	[NFT_MSG_DELCHAIN] = { DELETE, KIND_CHAIN },
	[DESTROYCHAIN] = { DESTROY, KIND_CHAIN },
	[NFT_MSG_NEWRULE] = { NEW, KIND_RULE, nft_new_rule },
	[NFT_MSG_GETRULE] = { GET, KIND_RULE },
	[GETRULE_RESET] = { RESET, KIND_RULE },
	[NFT_MSG_DELRULE] = { DELETE, KIND_RULE },
	[DESTROYRULE] = { DESTROY, KIND_RULE },
	[NFT_MSG_NEWSET] = { NEW, KIND_SET, nft_new_set },
	[NFT_MSG_GETSET] = { GET, KIND_SET },
	[NFT_MSG_DELSET] = { DELETE, KIND_SET },
	[DESTROYSET] = { DESTROY, KIND_SET },
	[NFT_MSG_NEWSETELEM] = { NEW, KIND_ELEMENT, nft_new_elements },
	[NFT_MSG_GETSETELEM] = { GET, KIND_ELEMENT },
	[NFT_MSG_DELSETELEM] = { DELETE, KIND_ELEMENT },
	[DESTROYSETELEM] = { DESTROY, KIND_ELEMENT },
	[NFT_MSG_NEWOBJ] = { NEW, KIND_COUNTER, nft_new_counter },
	[NFT_MSG_GETOBJ] = { GET, KIND_COUNTER },
	[NFT_MSG_GETOBJ_RESET] = { RESET, KIND_COUNTER },
	[NFT_MSG_DELOBJ] = { DELETE, KIND_COUNTER },
	[DESTROYOBJ] = { DESTROY, KIND_COUNTER },
};

static struct message_type type_of(const struct nlmsghdr *header)
{
	unsigned index = header->nlmsg_type - (NFNL_SUBSYS_NFTABLES << 8U);
	return message_types[index < ARRAY_SIZE(message_types) ? index : NFT_MSG_TRACE];
}

static long take_message(struct batch *b, struct nlmsghdr header, struct cursor body)
{
	struct nfgenmsg fixed;
	TRY(cur_bytes(&body, &fixed, sizeof fixed));
	b->header = header;
	b->family = fixed.nfgen_family;
	b->attributes = body;
	return 0;
}

static long change(struct batch *b, struct nlmsghdr header, struct cursor body)
{
	struct message_type type = type_of(&header);
	TRY(take_message(b, header, body));
	if (type.verb == NEW)
		return type.add(b);
	if (type.verb != DELETE && type.verb != DESTROY)
		return NFNL_MSG_TYPE(header.nlmsg_type) == NFT_MSG_NEWFLOWTABLE ? -EOPNOTSUPP
										: -EINVAL;
	long result = nft_delete(b, type.kind);
	return result == -ENOENT && type.verb == DESTROY ? 0 : result;
}

long nft_load(struct batch *b, struct cursor messages)
{
	TRY(netfilter_prepare(b->ns));
	batch_begin(b);
	long result = nft_delete(b, KIND_TABLE); // no message is in hand, which selects them all
	struct nlmsghdr header;
	for (struct cursor body; result == 0 && netlink_next(&messages, &header, &body);)
		result = type_of(&header).verb == NEW ? change(b, header, body) : -EINVAL;
	if (result == 0) {
		b->header.nlmsg_type = 0; // no one message is at fault any more
		result = batch_commit(b, NULL, NULL);
	}
	batch_end(b);
	return result;
}

static long emit(void *context, uint16_t type, struct cursor body)
{
	struct netlink_request *request = context;
	netlink_emit_body(request, type, body);
	return request->failure;
}

static long emit_text(struct netlink_request *request, uint16_t type, const struct text *body)
{
	return body->failed ? -ENOMEM : emit(request, type, cursor_of(body->data, body->len));
}

static void echo(void *context, const struct nlmsghdr *cause, struct nft_object *object)
{
	struct netlink_request request = *(struct netlink_request *)context;
	request.header = *cause;
	if (cause->nlmsg_flags & NLM_F_ECHO)
		IGNORE(nft_list(&(struct listing){ request.ns, false, emit, &request }, object));
}

// Every message is tried, so that all errors are told. `results` has one for each.
static long run_batch(struct netlink_request *request, struct cursor *messages, int *results,
		      size_t *count)
{
	CLEANUP(batch_end) struct batch b = { request->ns, FROM_GUEST };
	batch_begin(&b);
	struct nlmsghdr header;
	int *suspect = NULL; // of an error that only the whole batch shows
	bool has_failed = false;
	for (struct cursor body; netlink_next(messages, &header, &body);) {
		int *result = &results[(*count)++];
		if (header.nlmsg_type == NFNL_MSG_BATCH_END) {
			long outcome = has_failed ? 0 : batch_commit(&b, echo, request);
			if (suspect && outcome)
				*suspect = (int)outcome;
			return suspect ? 0 : outcome;
		}
		size_t extensions = b.extensions;
		*result = header.nlmsg_flags & NLM_F_REQUEST ? (int)change(&b, header, body)
							     : -EINVAL;
		has_failed |= *result;
		suspect = b.extensions > extensions ? result : suspect;
	}
	return 0; // a batch without an end is only a check
}

static long serve_batch(struct netlink_request *request, struct cursor *more)
{
	struct cursor messages = *more, attributes = request->body;
	*more = cursor_of(NULL, 0);
	struct nfgenmsg fixed;
	TRY(cur_bytes(&attributes, &fixed, sizeof fixed));
	// Old programs give the subsystem in their own byte order.
	if (fixed.res_id != NFNL_SUBSYS_NFTABLES && be16toh(fixed.res_id) != NFNL_SUBSYS_NFTABLES)
		return -EOPNOTSUPP;
	uint32_t generation = attribute_be32_or(attributes, NFNL_BATCH_GENID, 0);
	if (generation && generation != request->ns->netfilter->generation)
		return -ERESTART;
	SCRATCH int *results =
		NEW_ARRAY(request->ns->account, int, messages.left / NLMSG_HDRLEN + 1);
	if (!results)
		return -ENOMEM;
	size_t count = 0;
	long outcome =
		run_batch(request, &(struct cursor){ messages.at, messages.left }, results, &count);
	netlink_conclude(request, (int)outcome);
	for (size_t i = 0; i < count && netlink_next(&messages, &request->header, &request->body);
	     i++)
		netlink_conclude(request, results[i]);
	request->header.nlmsg_flags = 0; // all has been answered
	return 0;
}

static long get_elements(const struct listing *l, struct batch *b)
{
	struct cursor list = attribute(b->attributes, NFTA_SET_ELEM_LIST_ELEMENTS), one;
	struct nft_set *set;
	TRY(list.at ? nft_find_elements_set(b, &set) : -EINVAL);
	struct nft_element *element;
	for (uint16_t type; TRY(netlink_next_attribute(&list, &type, &one));)
		TRY(set_get(b, set, one, &element) ?: nft_list(l, &element->object));
	return 0;
}

static long tell_generation(struct netlink_request *request)
{
	uint32_t generation = request->ns->netfilter->generation;
	TEXT(out, request->ns->account);
	nfgenmsg_put(&out, AF_UNSPEC, (uint16_t)generation);
	attribute_put_be32(&out, NFTA_GEN_ID, generation);
	return emit_text(request, NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_NEWGEN, &out);
}

static long serve_query(struct netlink_request *request, struct batch *b)
{
	struct message_type type = type_of(&b->header);
	struct listing listing = { request->ns, type.verb == RESET, emit, request };
	bool dumps = b->header.nlmsg_flags & NLM_F_DUMP;
	struct nft_object *object;
	struct nft_set *set;
	if (NFNL_MSG_TYPE(b->header.nlmsg_type) == NFT_MSG_GETGEN)
		return tell_generation(request);
	if (NFNL_MSG_TYPE(b->header.nlmsg_type) == NFT_MSG_GETFLOWTABLE)
		return (request->is_dump = dumps) ? 0 : -ENOENT;
	if (type.verb != GET && type.verb != RESET)
		return -EINVAL;
	if (!dumps && type.kind == KIND_ELEMENT)
		return get_elements(&listing, b);
	if (!dumps)
		return nft_find_named(b, type.kind, &object) ?: nft_list(&listing, object);
	if (type.kind == KIND_ELEMENT)
		TRY(nft_find_elements_set(b, &set));
	if (type.kind == KIND_SET && has_attribute(b->attributes, NFTA_SET_TABLE))
		TRY(nft_find_table(b));
	request->is_dump = true;
	return nft_list_all(&listing, b, type.kind);
}

static long tell_revision(struct netlink_request *request, const struct batch *b)
{
	struct cursor name = attribute_string(b->attributes, NFTA_COMPAT_NAME);
	uint32_t revision, is_target;
	TRY(name.at ? attribute_be32(b->attributes, NFTA_COMPAT_REV, &revision) : -EINVAL);
	TRY(attribute_be32(b->attributes, NFTA_COMPAT_TYPE, &is_target));
	revision = (uint32_t)TRY(xt_find_revision(b->family, name, revision, is_target == 1));
	TEXT(out, request->ns->account);
	nfgenmsg_put(&out, b->family, 0);
	attribute_put_string(&out, NFTA_COMPAT_NAME, name);
	attribute_put_be32(&out, NFTA_COMPAT_REV, revision);
	attribute_put_be32(&out, NFTA_COMPAT_TYPE, is_target);
	return emit_text(request, b->header.nlmsg_type, &out);
}

long nfnetlink_serve(struct netlink_request *request, struct cursor *more)
{
	if (!request->may_change) { // even to look
		*more = cursor_of(NULL, 0);
		return -EPERM;
	}
	TRY(netfilter_prepare(request->ns));
	if (request->header.nlmsg_type == NFNL_MSG_BATCH_BEGIN)
		return serve_batch(request, more);
	struct batch b = { request->ns, FROM_GUEST };
	if (take_message(&b, request->header, request->body) < 0)
		return 0;
	switch (NFNL_SUBSYS_ID(b.header.nlmsg_type)) {
	case NFNL_SUBSYS_NFTABLES:
		return serve_query(request, &b);
	case NFNL_SUBSYS_NFT_COMPAT:
		return NFNL_MSG_TYPE(b.header.nlmsg_type) == NFNL_MSG_COMPAT_GET
			       ? tell_revision(request, &b)
			       : -EINVAL;
	case NFNL_SUBSYS_CTNETLINK:
		return ctnetlink_serve(request, b.family, b.attributes);
	default:
		return -EINVAL;
	}
}
