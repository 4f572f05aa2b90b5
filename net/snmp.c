#include "net/snmp.h"

#include <netinet/ip_icmp.h>

static void show_ip(const struct net_ns *ns, struct text *out)
{
	const uint64_t *n = ns->counters;
	text_printf(out,
		    "Ip: Forwarding DefaultTTL InReceives InHdrErrors InAddrErrors ForwDatagrams "
		    "InUnknownProtos InDiscards InDelivers OutRequests OutDiscards OutNoRoutes "
		    "ReasmTimeout ReasmReqds ReasmOKs ReasmFails FragOKs FragFails FragCreates "
		    "OutTransmits\nIp: %d %d %lu %lu %lu %lu %lu 0 %lu %lu 0 %lu %lu %lu %lu %lu "
		    "%lu %lu "
		    "%lu %lu\n",
		    ns->settings.conf_of_all[CONF4_forwarding] ? 1 : 2, ns->settings.default_ttl,
		    n[IP_IN_RECEIVES], n[IP_IN_HEADER_ERRORS], n[IP_IN_ADDRESS_ERRORS],
		    n[IP_FORWARDED], n[IP_IN_UNKNOWN_PROTOCOLS],
		    n[IP_IN_DELIVERS] - n[IP_IN_UNKNOWN_PROTOCOLS], n[IP_OUT_REQUESTS],
		    n[IP_OUT_NO_ROUTES], n[IP_REASSEMBLY_FAILURES], n[IP_FRAGMENTS_RECEIVED],
		    n[IP_REASSEMBLED], n[IP_REASSEMBLY_FAILURES], n[IP_FRAGMENTED],
		    n[IP_FRAGMENT_FAILURES], n[IP_FRAGMENTS_SENT],
		    n[IP_OUT_REQUESTS] + n[IP_FORWARDED]);
}

static const struct {
	int type;
	const char *name;
} icmp_columns[] = {
	{ ICMP_DEST_UNREACH, "DestUnreachs" },	  { ICMP_TIME_EXCEEDED, "TimeExcds" },
	{ ICMP_PARAMETERPROB, "ParmProbs" },	  { ICMP_SOURCE_QUENCH, "SrcQuenchs" },
	{ ICMP_REDIRECT, "Redirects" },		  { ICMP_ECHO, "Echos" },
	{ ICMP_ECHOREPLY, "EchoReps" },		  { ICMP_TIMESTAMP, "Timestamps" },
	{ ICMP_TIMESTAMPREPLY, "TimestampReps" }, { ICMP_ADDRESS, "AddrMasks" },
	{ ICMP_ADDRESSREPLY, "AddrMaskReps" },
};

static uint64_t icmp_total(const uint64_t *by_type)
{
	uint64_t total = 0;
	for (int type = 0; type < ICMP_TYPES_COUNTED; type++)
		total += by_type[type];
	return total;
}

static void show_icmp_figures(const uint64_t *by_type, const char *errors, struct text *out)
{
	text_printf(out, " %lu %s", icmp_total(by_type), errors);
	for (size_t i = 0; i < ARRAY_SIZE(icmp_columns); i++)
		text_printf(out, " %lu", by_type[icmp_columns[i].type]);
}

// A line of names or of figures, for the types that have been seen.
static void show_icmp_types(const uint64_t *n, bool as_figures, struct text *out)
{
	size_t shown = 0;
	for (int i = 0; i < 2 * ICMP_TYPES_COUNTED; i++) {
		int type = i % ICMP_TYPES_COUNTED;
		if (!n[ICMP_IN + i] || type == ICMP_TYPES_COUNTED - 1)
			continue;
		text_printf(out, shown++ ? " " : "IcmpMsg: ");
		if (as_figures)
			text_printf(out, "%lu", n[ICMP_IN + i]);
		else
			text_printf(out, "%sType%d", i == type ? "In" : "Out", type);
	}
	text_printf(out, "%s", shown ? "\n" : "");
}

static void show_icmp(const uint64_t *n, struct text *out)
{
	text_printf(out, "Icmp: InMsgs InErrors InCsumErrors");
	for (size_t i = 0; i < ARRAY_SIZE(icmp_columns); i++)
		text_printf(out, " In%s", icmp_columns[i].name);
	text_printf(out, " OutMsgs OutErrors OutRateLimitGlobal OutRateLimitHost");
	for (size_t i = 0; i < ARRAY_SIZE(icmp_columns); i++)
		text_printf(out, " Out%s", icmp_columns[i].name);
	text_printf(out, "\nIcmp:");
	show_icmp_figures(n + ICMP_IN, "0 0", out);
	show_icmp_figures(n + ICMP_OUT, "0 0 0", out);
	text_printf(out, "\n");
	show_icmp_types(n, false, out);
	show_icmp_types(n, true, out);
}

void snmp_show_locked(const struct net_ns *ns, size_t established, struct text *out)
{
	const uint64_t *n = ns->counters;
	show_ip(ns, out);
	show_icmp(n, out);
	text_printf(out,
		    "Tcp: RtoAlgorithm RtoMin RtoMax MaxConn ActiveOpens PassiveOpens AttemptFails "
		    "EstabResets CurrEstab InSegs OutSegs RetransSegs InErrs OutRsts InCsumErrors\n"
		    "Tcp: 1 200 120000 -1 %lu %lu %lu %lu %zu %lu %lu %lu %lu %lu 0\n",
		    n[TCP_ACTIVE_OPENS], n[TCP_PASSIVE_OPENS], n[TCP_ATTEMPT_FAILS],
		    n[TCP_ESTABLISHED_RESETS], established, n[TCP_IN_SEGMENTS],
		    n[TCP_OUT_SEGMENTS] - MIN(n[TCP_OUT_SEGMENTS], n[TCP_RESENT_SEGMENTS]),
		    n[TCP_RESENT_SEGMENTS], n[TCP_MALFORMED], n[TCP_OUT_RESETS]);
	text_printf(out,
		    "Udp: InDatagrams NoPorts InErrors OutDatagrams RcvbufErrors SndbufErrors "
		    "InCsumErrors IgnoredMulti MemErrors\nUdp: %lu %lu %lu %lu %lu 0 0 0 0\n",
		    n[UDP_IN_DATAGRAMS], n[UDP_NO_PORTS],
		    n[UDP_MALFORMED] + n[UDP_RECEIVE_BUFFER_ERRORS], n[UDP_OUT_DATAGRAMS],
		    n[UDP_RECEIVE_BUFFER_ERRORS]);
}

static void show_icmpv6(const uint64_t *by_type, const char *direction, struct text *out)
{
	static const char *const names[ICMP_TYPES_COUNTED] = {
		NULL,
		"DestUnreachs",
		"PktTooBigs",
		"TimeExcds",
		"ParmProblems",
		"Echos",
		"EchoReplies",
		"GroupMembQueries",
		"GroupMembResponses",
		"GroupMembReductions",
		"RouterSolicits",
		"RouterAdvertisements",
		"NeighborSolicits",
		"NeighborAdvertisements",
		"Redirects",
	};
	int width = 27 - (int)strlen(direction);
	for (int i = 0; i < ICMP_TYPES_COUNTED; i++)
		if (names[i])
			text_printf(out, "Icmp6%s%-*s\t%lu\n", direction, width, names[i],
				    by_type[i]);
}

struct figure {
	const char *name; // NULL ends a list
	uint64_t value;
};

static void show_figures(const struct figure *figure, struct text *out)
{
	for (; figure->name; figure++)
		text_printf(out, "%-32s\t%lu\n", figure->name, figure->value);
}

// Some readers, such as .NET's, need the standard figures in Linux's order.
void snmp_show_ipv6_locked(const struct net_ns *ns, struct text *out)
{
	const uint64_t *n = ns->ipv6_counters;
	const struct figure ip[] = {
		{ "Ip6InReceives", n[IP_IN_RECEIVES] },
		{ "Ip6InHdrErrors", n[IP_IN_HEADER_ERRORS] },
		{ "Ip6InTooBigErrors", n[IP_FRAGMENT_FAILURES] },
		{ "Ip6InNoRoutes", n[IP_IN_NO_ROUTES] },
		{ "Ip6InAddrErrors", n[IP_IN_ADDRESS_ERRORS] },
		{ "Ip6InUnknownProtos", n[IP_IN_UNKNOWN_PROTOCOLS] },
		{ "Ip6InTruncatedPkts" },
		{ "Ip6InDiscards" },
		{ "Ip6InDelivers", n[IP_IN_DELIVERS] - n[IP_IN_UNKNOWN_PROTOCOLS] },
		{ "Ip6OutForwDatagrams", n[IP_FORWARDED] },
		{ "Ip6OutRequests", n[IP_OUT_REQUESTS] },
		{ "Ip6OutDiscards" },
		{ "Ip6OutNoRoutes", n[IP_OUT_NO_ROUTES] },
		{ "Ip6ReasmTimeout", n[IP_REASSEMBLY_FAILURES] },
		{ "Ip6ReasmReqds", n[IP_FRAGMENTS_RECEIVED] },
		{ "Ip6ReasmOKs", n[IP_REASSEMBLED] },
		{ "Ip6ReasmFails", n[IP_REASSEMBLY_FAILURES] },
		{ "Ip6FragOKs", n[IP_FRAGMENTED] },
		{ "Ip6FragFails", n[IP_FRAGMENT_FAILURES] },
		{ "Ip6FragCreates", n[IP_FRAGMENTS_SENT] },
		{ "Ip6InMcastPkts", n[IP_IN_MULTICAST] },
		{ "Ip6OutMcastPkts", n[IP_OUT_MULTICAST] },
		{ "Ip6InOctets", n[IP_IN_OCTETS] },
		{ "Ip6OutOctets", n[IP_OUT_OCTETS] },
		{ "Ip6OutTransmits", n[IP_OUT_REQUESTS] + n[IP_FORWARDED] },
		{ "Icmp6InMsgs", icmp_total(n + ICMP_IN) },
		{ "Icmp6InErrors" },
		{ "Icmp6OutMsgs", icmp_total(n + ICMP_OUT) },
		{ "Icmp6OutErrors" },
		{ "Icmp6InCsumErrors" },
		{ NULL },
	};
	const struct figure udp[] = {
		{ "Udp6InDatagrams", n[UDP_IN_DATAGRAMS] },
		{ "Udp6NoPorts", n[UDP_NO_PORTS] },
		{ "Udp6InErrors", n[UDP_MALFORMED] + n[UDP_RECEIVE_BUFFER_ERRORS] },
		{ "Udp6OutDatagrams", n[UDP_OUT_DATAGRAMS] },
		{ "Udp6RcvbufErrors", n[UDP_RECEIVE_BUFFER_ERRORS] },
		{ "Udp6SndbufErrors" },
		{ "Udp6InCsumErrors" },
		{ NULL },
	};
	show_figures(ip, out);
	show_icmpv6(n + ICMP_IN, "In", out);
	show_icmpv6(n + ICMP_OUT, "Out", out);
	show_figures(udp, out);
}

// It names each figure, so it has only those that are counted.
void snmp_show_netstat_locked(const struct net_ns *ns, struct text *out)
{
	const uint64_t *n = ns->counters;
	text_printf(out,
		    "TcpExt: SyncookiesSent SyncookiesRecv ListenOverflows ListenDrops\n"
		    "TcpExt: %lu %lu %lu %lu\n"
		    "IpExt: InNoRoutes InMcastPkts OutMcastPkts InOctets OutOctets\n"
		    "IpExt: %lu %lu %lu %lu %lu\n",
		    n[TCP_COOKIES_SENT], n[TCP_COOKIES_RECEIVED], n[TCP_LISTEN_OVERFLOWS],
		    n[TCP_LISTEN_OVERFLOWS], n[IP_IN_NO_ROUTES], n[IP_IN_MULTICAST],
		    n[IP_OUT_MULTICAST], n[IP_IN_OCTETS], n[IP_OUT_OCTETS]);
}
