// Rules that match only the address of Docker's resolver are left out, since the gofer relays those
// packets through the host's own stack.
#include "runtime/oci/nftables.h"

#include <netinet/ip.h>
#include <stdio.h>

// After libc's, whose definitions they then leave alone.
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/relay_protocol.h"
#include "net/netfilter/attribute.h"
#include "net/netfilter/host.h"
#include "runtime/oci/netlink.h"

enum { SUBSYSTEM = NFNL_SUBSYS_NFTABLES << 8, ATTEMPTS = 64 };

// UINT32_MAX if there is none.
static uint32_t number_in(struct cursor attributes, uint16_t type)
{
	return be32toh(netlink_u32_or(attributes, type, UINT32_MAX));
}

static bool loads_an_address(struct cursor payload)
{
	uint32_t offset = number_in(payload, NFTA_PAYLOAD_OFFSET);
	return number_in(payload, NFTA_PAYLOAD_BASE) == NFT_PAYLOAD_NETWORK_HEADER &&
	       number_in(payload, NFTA_PAYLOAD_LEN) == sizeof(in_addr_t) &&
	       (offset == offsetof(struct iphdr, saddr) || offset == offsetof(struct iphdr, daddr));
}

// Whether it compares an address with the resolver's before it does anything but load and compare.
static bool is_for_resolver(struct cursor expressions)
{
	uint32_t holder = UINT32_MAX; // the register that an address was just loaded into
	struct nlattr header;
	for (struct cursor one;
	     cur_bytes(&expressions, &header, sizeof header) == 0 &&
	     cur_split(&expressions, header.nla_len - sizeof header, &one) == 0;) {
		const char *name = netlink_text(one, NFTA_EXPR_NAME);
		struct cursor data = attribute(one, NFTA_EXPR_DATA);
		bool compares = strcmp(name, "cmp") == 0, is_payload = strcmp(name, "payload") == 0;
		if (compares && number_in(data, NFTA_CMP_SREG) == holder &&
		    number_in(data, NFTA_CMP_OP) == NFT_CMP_EQ &&
		    number_in(attribute(data, NFTA_CMP_DATA), NFTA_DATA_VALUE) == ENGINE_RESOLVER)
			return true;
		bool loads = is_payload ? attribute(data, NFTA_PAYLOAD_DREG).left
					: strcmp(name, "meta") == 0 &&
						  attribute(data, NFTA_META_DREG).left;
		if (!compares && !loads)
			return false;
		holder = is_payload && loads_an_address(data) ? number_in(data, NFTA_PAYLOAD_DREG)
							      : UINT32_MAX;
	}
	return false;
}

struct reading {
	struct rules_finding *finding;
	hostfd socket;
	struct text *listing;
	bool has_effect;
};

// `what` says why the message is refused. Each names its table first.
static long refuse(struct rules_finding *finding, const char *what, uint16_t type,
		   struct cursor attributes)
{
	uint16_t message = NFNL_MSG_TYPE(type);
	const char *kind = message == NFT_MSG_NEWRULE || message == NFT_MSG_NEWCHAIN ? "chain"
			   : message == NFT_MSG_NEWOBJ				     ? "object"
										     : "set";
	return rules_found(finding, "%s in %s %s of the nftables table %s", what, kind,
			   netlink_text(attributes, message == NFT_MSG_NEWCHAIN ? NFTA_CHAIN_NAME
										: NFTA_RULE_CHAIN),
			   netlink_text(attributes, NFTA_TABLE_NAME));
}

static long dump(struct reading *r, uint16_t message, struct cursor request);

static long dump_elements(struct reading *r, uint8_t family, struct cursor set)
{
	TEXT(request, &kernel_account);
	nfgenmsg_put(&request, family, 0);
	attributes_copy(&request, set, 1 << NFTA_SET_TABLE | 1 << NFTA_SET_NAME);
	return request.failed ? -ENOMEM
			      : dump(r, NFT_MSG_GETSETELEM, cursor_of(request.data, request.len));
}

static long take(struct reading *r, uint16_t type, struct cursor body)
{
	struct cursor attributes = body;
	struct nfgenmsg header;
	TRY(cur_bytes(&attributes, &header, sizeof header));
	uint8_t family = header.nfgen_family;
	bool is_rule = type == (SUBSYSTEM | NFT_MSG_NEWRULE);
	bool drops = type == (SUBSYSTEM | NFT_MSG_NEWCHAIN) &&
		     number_in(attributes, NFTA_CHAIN_POLICY) == NF_DROP;
	if (is_rule && family == NFPROTO_IPV4 &&
	    is_for_resolver(attribute(attributes, NFTA_RULE_EXPRESSIONS)))
		return 0;
	if (family != NFPROTO_IPV4 && family != NFPROTO_IPV6 && family != NFPROTO_INET)
		return is_rule || drops ? refuse(r->finding, "an arp, bridge or netdev filter",
						 type, attributes)
					: 0;
	r->has_effect |= is_rule || drops;
	netlink_append(r->listing, type, body);
	return type == (SUBSYSTEM | NFT_MSG_NEWSET) ? dump_elements(r, family, attributes) : 0;
}

static long dump(struct reading *r, uint16_t message, struct cursor request)
{
	TEXT(answers, &kernel_account);
	TRY(host_netlink_ask(r->socket, SUBSYSTEM | message, NLM_F_DUMP, request, &answers));
	struct nlmsghdr header;
	for (struct cursor rest = cursor_of(answers.data, answers.len), body;
	     netlink_next(&rest, &header, &body);)
		TRY(take(r, header.nlmsg_type, body));
	return r->listing->failed ? -ENOMEM : 0;
}

static const struct nfgenmsg any_family;

static long dump_all(struct reading *r)
{
	static const uint8_t messages[] = { NFT_MSG_GETTABLE, NFT_MSG_GETCHAIN, NFT_MSG_GETOBJ,
					    NFT_MSG_GETSET, NFT_MSG_GETRULE };
	r->listing->len = r->has_effect = 0;
	for (size_t i = 0; i < ARRAY_SIZE(messages); i++)
		TRY(dump(r, messages[i], cursor_of(&any_family, sizeof any_family)));
	return 0;
}

static long read_generation(hostfd socket)
{
	TEXT(answer, &kernel_account);
	TRY(host_netlink_ask(socket, SUBSYSTEM | NFT_MSG_GETGEN, 0,
			     cursor_of(&any_family, sizeof any_family), &answer));
	struct cursor attributes = cursor_of(answer.data, answer.len);
	TRY(cur_skip(&attributes, NLMSG_HDRLEN + sizeof any_family));
	return number_in(attributes, NFTA_GEN_ID);
}

static long dump_one_generation(struct reading *r)
{
	long before = TRY(read_generation(r->socket));
	for (int i = 0; i < ATTEMPTS; i++) {
		long result = dump_all(r), after = TRY(read_generation(r->socket));
		if (after == before || *r->finding->name)
			return result;
		before = after;
	}
	return -EAGAIN;
}

long nftables_read(struct rules_finding *finding, struct text *listing)
{
	OWNED_FD socket = HOSTFD_NONE;
	long result = host_netlink_open(NETLINK_NETFILTER, 0, &socket);
	struct reading reading = { finding, socket, listing };
	result = result ?: dump_one_generation(&reading);
	if (!listing->len &&
	    (result == -EPROTONOSUPPORT || result == -EINVAL)) // the host has no nftables
		return 0;
	TRY(result);
	if (!reading.has_effect) {
		listing->len = 0;
		return 0;
	}
	struct nftables_refusal refusal;
	result = netfilter_check_host(cursor_of(listing->data, listing->len), &refusal);
	if (result == 0 || !refusal.type)
		return result;
	char what[64] = "a setting";
	if (*refusal.expression)
		snprintf(what, sizeof what, "a netfilter rule with \"%s\"", refusal.expression);
	return refuse(finding, what, refusal.type, refusal.attributes);
}
