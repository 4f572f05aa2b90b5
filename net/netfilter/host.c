#include "net/netfilter/host.h"

#include "net/netfilter/ruleset.h"

long netfilter_follow_host(struct net_ns *ns, struct cursor listing)
{
	return nft_load(&(struct batch){ ns, FROM_HOST }, listing);
}

long netfilter_check_host(struct cursor listing, struct nftables_refusal *out)
{
	struct net_ns ns = { .account = &kernel_account };
	struct batch b = { &ns, FROM_HOST };
	long result = nft_load(&b, listing);
	netfilter_free(&ns);
	*out = (struct nftables_refusal){ b.header.nlmsg_type, b.attributes };
	memcpy(out->expression, b.expression, MIN(sizeof out->expression, sizeof b.expression));
	return result;
}
