// The table of connections, and how packets move their states.
#include "net/netfilter/conntrack.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>

enum { EVICTION_TRIES = 8 };
#define LINGER_TIME (100 * MILLISECOND)
enum { UDP_STREAM_AFTER = 2 }; // seconds
static const enum conntrack_timeout tcp_lives[TCP_CONNTRACK_MAX] = {
	[TCP_CONNTRACK_SYN_SENT] = SYN_SENT_LIFE,	[TCP_CONNTRACK_SYN_RECV] = SYN_RECV_LIFE,
	[TCP_CONNTRACK_ESTABLISHED] = ESTABLISHED_LIFE, [TCP_CONNTRACK_FIN_WAIT] = FIN_WAIT_LIFE,
	[TCP_CONNTRACK_CLOSE_WAIT] = CLOSE_WAIT_LIFE,	[TCP_CONNTRACK_LAST_ACK] = LAST_ACK_LIFE,
	[TCP_CONNTRACK_TIME_WAIT] = TIME_WAIT_LIFE,	[TCP_CONNTRACK_CLOSE] = CLOSE_LIFE,
	[TCP_CONNTRACK_SYN_SENT2] = SYN_SENT_LIFE,
};

static const struct {
	uint8_t protocol, types[2]; // of the query and of its answer
} queries[] = {
	{ IPPROTO_ICMP, { ICMP_ECHO, ICMP_ECHOREPLY } },
	{ IPPROTO_ICMP, { ICMP_TIMESTAMP, ICMP_TIMESTAMPREPLY } },
	{ IPPROTO_ICMP, { ICMP_INFO_REQUEST, ICMP_INFO_REPLY } },
	{ IPPROTO_ICMP, { ICMP_ADDRESS, ICMP_ADDRESSREPLY } },
	{ IPPROTO_ICMPV6, { ICMP6_ECHO_REQUEST, ICMP6_ECHO_REPLY } },
};

struct tuple tuple_invert(const struct tuple *tuple)
{
	struct tuple inverse = *tuple;
	SWAP(inverse.address[SOURCE], inverse.address[DESTINATION]);
	SWAP(inverse.port[SOURCE], inverse.port[DESTINATION]);
	inverse.is_answer ^= tuple_is_icmp(tuple);
	return inverse;
}

long tuple_set_icmp(struct tuple *tuple, uint8_t type, uint8_t code, uint16_t id)
{
	for (size_t i = 0; i < ARRAY_SIZE(queries); i++) {
		bool answers = type == queries[i].types[1];
		if (queries[i].protocol != tuple->protocol || type != queries[i].types[answers])
			continue;
		tuple->is_answer = answers;
		tuple->port[answers] = id;
		tuple->port[!answers] = (uint16_t)(queries[i].types[0] << 8 | code);
		return 0;
	}
	return -EINVAL;
}

uint8_t tuple_icmp_type(const struct tuple *tuple)
{
	for (size_t i = 0; i < ARRAY_SIZE(queries); i++)
		if (queries[i].types[0] == tuple->port[!tuple->is_answer] >> 8)
			return queries[i].types[tuple->is_answer];
	return 0;
}

static long tuple_parse(const struct packet *packet, uint16_t zone, struct tuple *out)
{
	*out = (struct tuple){ { packet->source, packet->destination },
			       .zone = zone,
			       .protocol = packet->protocol };
	struct cursor head = packet_head(packet);
	struct icmphdr icmp;
	if (packet->fragment_offset)
		return -EINVAL;
	if (has_ports(packet->protocol))
		return cur_be16(&head, &out->port[SOURCE])
			       ?: cur_be16(&head, &out->port[DESTINATION]);
	if (!tuple_is_icmp(out))
		return 0;
	TRY(cur_bytes(&head, &icmp, sizeof icmp));
	return tuple_set_icmp(out, icmp.type, icmp.code, be16toh(icmp.un.echo.id));
}

static uint64_t tuple_hash(const struct tuple *tuple)
{
	return hash_bytes(tuple, sizeof *tuple, 0);
}

struct connection *connection_find(struct net_ns *ns, const struct tuple *tuple,
				   enum direction *direction)
{
	HASH_FOR_EACH(side, &conntrack_of(ns)->by_tuple, tuple_hash(tuple), struct connection_side,
		      node)
		if (!memcmp(&side->tuple, tuple, sizeof *tuple)) {
			*direction = side->direction;
			return container_of(side - side->direction, struct connection, sides);
		}
	return NULL;
}

struct connection *connection_by_id(struct net_ns *ns, uint64_t id)
{
	return id ? ITEM_OF(tree_find(&conntrack_of(ns)->by_id, id), struct connection, id_node)
		  : NULL;
}

void connection_free(struct net_ns *ns, struct connection *connection)
{
	struct conntrack *table = conntrack_of(ns);
	if (connection->status & IPS_CONFIRMED) {
		hash_remove(&table->by_tuple, &connection->sides[ORIGINAL].node);
		hash_remove(&table->by_tuple, &connection->sides[REPLY].node);
	}
	list_remove(&table->unconfirmed, &connection->unconfirmed_node);
	tree_remove(&table->by_id, &connection->id_node);
	net_timer_set(ns, &connection->timer, NEVER);
	table->count--;
	mem_free(connection);
}

static void expire(struct net_ns *ns, struct net_timer *timer)
{
	connection_free(ns, container_of(timer, struct connection, timer));
}

static void sweep(struct net_ns *ns, struct net_work *work)
{
	struct conntrack *table = conntrack_of(ns);
	LIST_FOR_EACH(connection, &table->unconfirmed, struct connection, unconfirmed_node)
		connection_free(ns, connection);
	LIST_FOR_EACH(packet, &table->rewritten, struct packet, node)
		packet_put(packet);
	table->rewritten = (struct list){ NULL, NULL };
}

static void sweep_later(struct net_ns *ns)
{
	conntrack_of(ns)->sweep.run = sweep;
	net_defer(ns, &conntrack_of(ns)->sweep);
}

long conntrack_keep(struct net_ns *ns, const struct packet *packet)
{
	struct packet *kept = packet_clone(ns->account, packet);
	if (!kept)
		return -ENOMEM;
	list_append(&conntrack_of(ns)->rewritten, &kept->node);
	sweep_later(ns);
	return 0;
}

void conntrack_free(struct net_ns *ns)
{
	struct conntrack *table = conntrack_of(ns);
	sweep(ns, NULL);
	list_remove(&ns->work, &table->sweep.node);
	TREE_FOR_EACH(connection, &table->by_id, struct connection, id_node)
		connection_free(ns, connection);
}

// As on Linux, a full table gives up a connection that was never established.
static bool make_room(struct net_ns *ns)
{
	struct conntrack *table = conntrack_of(ns);
	for (int i = 0; i < EVICTION_TRIES && table->count >= CONNECTIONS_MAX; i++) {
		struct connection *victim =
			ITEM_OF(tree_at_least(&table->by_id, net_random(ns) % table->last_id),
				struct connection, id_node);
		if (victim && (victim->status & (IPS_CONFIRMED | IPS_ASSURED)) == IPS_CONFIRMED)
			connection_free(ns, victim);
	}
	return table->count < CONNECTIONS_MAX;
}

struct connection *connection_new(struct net_ns *ns, const struct tuple *original)
{
	struct conntrack *table = conntrack_of(ns);
	struct connection *c =
		make_room(ns) ? mem_alloc_object(ns->account, USE_SOCKETS, sizeof *c) : NULL;
	if (!c)
		return NULL;
	c->sides[ORIGINAL].tuple = *original;
	c->sides[REPLY].tuple = tuple_invert(original);
	c->sides[REPLY].direction = REPLY;
	c->timer.fire = expire;
	c->began_at = ns->now;
	tree_insert(&table->by_id, &c->id_node, ++table->last_id);
	list_append(&table->unconfirmed, &c->unconfirmed_node);
	table->count++;
	sweep_later(ns);
	return c;
}

long connection_confirm(struct net_ns *ns, struct connection *c)
{
	struct conntrack *table = conntrack_of(ns);
	enum direction direction;
	if (c->status & IPS_CONFIRMED)
		return 0;
	if (connection_find(ns, &c->sides[ORIGINAL].tuple, &direction) ||
	    connection_find(ns, &c->sides[REPLY].tuple, &direction))
		return -EEXIST;
	for (direction = ORIGINAL; direction <= REPLY; direction++)
		hash_insert(&table->by_tuple, &c->sides[direction].node,
			    tuple_hash(&c->sides[direction].tuple));
	list_remove(&table->unconfirmed, &c->unconfirmed_node);
	c->status |= IPS_CONFIRMED;
	net_timer_set(ns, &c->timer, c->timer.deadline);
	return 0;
}

void connection_linger(struct net_ns *ns, struct connection *c)
{
	if (!c->unconfirmed_node.linked)
		return;
	list_remove(&conntrack_of(ns)->unconfirmed, &c->unconfirmed_node);
	net_timer_set(ns, &c->timer, ns->now + LINGER_TIME);
}

static bool is_valid_tcp(uint8_t flags)
{
	uint8_t kind = flags & (TH_SYN | TH_FIN | TH_RST | TH_ACK);
	return kind == TH_SYN || kind == (TH_SYN | TH_ACK) || kind == TH_ACK ||
	       kind == (TH_FIN | TH_ACK) || ((kind & ~TH_ACK) == TH_RST && !(flags & TH_URG));
}

// Each of the next three gives the state that a segment leads to, or -EINVAL if it is out of place.
static long state_after_syn(struct connection *c, bool replies, bool acks)
{
	uint8_t state = c->tcp_state;
	bool is_opening = state == TCP_CONNTRACK_SYN_SENT || state == TCP_CONNTRACK_SYN_SENT2;
	if (acks && replies)
		return is_opening || c->is_reopening ? TCP_CONNTRACK_SYN_RECV : state;
	if (acks)
		return state == TCP_CONNTRACK_SYN_RECV || state == TCP_CONNTRACK_SYN_SENT2
			       ? TCP_CONNTRACK_SYN_RECV
			       : -EINVAL;
	if (replies)
		return is_opening ? TCP_CONNTRACK_SYN_SENT2 : -EINVAL;
	return state ?: TCP_CONNTRACK_SYN_SENT;
}

static long state_after_fin(uint8_t state)
{
	switch (state) {
	case TCP_CONNTRACK_SYN_RECV:
	case TCP_CONNTRACK_ESTABLISHED:
		return TCP_CONNTRACK_FIN_WAIT;
	case TCP_CONNTRACK_FIN_WAIT:
	case TCP_CONNTRACK_CLOSE_WAIT:
	case TCP_CONNTRACK_LAST_ACK:
		return TCP_CONNTRACK_LAST_ACK;
	case TCP_CONNTRACK_TIME_WAIT:
	case TCP_CONNTRACK_CLOSE:
		return state;
	default:
		return -EINVAL;
	}
}

static long state_after_ack(uint8_t state, bool replies)
{
	switch (state) {
	case TCP_CONNTRACK_NONE: // it began before tracking did
		return TCP_CONNTRACK_ESTABLISHED;
	case TCP_CONNTRACK_SYN_SENT:
	case TCP_CONNTRACK_SYN_SENT2:
		return replies ? state : -EINVAL;
	case TCP_CONNTRACK_SYN_RECV:
		return replies ? state : TCP_CONNTRACK_ESTABLISHED;
	case TCP_CONNTRACK_FIN_WAIT:
		return TCP_CONNTRACK_CLOSE_WAIT;
	case TCP_CONNTRACK_LAST_ACK:
		return TCP_CONNTRACK_TIME_WAIT;
	default:
		return state;
	}
}

// A reset that its receiver would ignore must not end the translation of a live connection.
static long state_after_reset(const struct connection *c, enum direction direction, uint32_t seq)
{
	uint32_t from = c->sides[!direction].acked, to = c->sides[direction].sent;
	if (c->tcp_state == TCP_CONNTRACK_ESTABLISHED && from && seq - from > to - from)
		return c->tcp_state;
	return c->tcp_state ? TCP_CONNTRACK_CLOSE : -EINVAL;
}

// Each follower gives the seconds that the connection has to live.
static long follow_tcp(const int *lives, struct connection *c, enum direction direction,
		       const struct packet *packet, const struct tcphdr *tcp)
{
	uint32_t seq = be32toh(tcp->seq);
	long state = TRY(tcp->rst   ? state_after_reset(c, direction, seq)
			 : tcp->syn ? state_after_syn(c, direction, tcp->ack)
			 : tcp->fin ? state_after_fin(c->tcp_state)
				    : state_after_ack(c->tcp_state, direction));
	if (state == TCP_CONNTRACK_ESTABLISHED && (c->status & IPS_SEEN_REPLY))
		c->status |= IPS_ASSURED;
	c->is_reopening = tcp->syn && !tcp->ack;
	c->tcp_state = (uint8_t)state;
	struct connection_side *side = &c->sides[direction];
	uint32_t end = seq + (uint32_t)packet_len(packet) - tcp->doff * 4U + tcp->syn + tcp->fin;
	if (!tcp->rst && (tcp->syn || !side->sent || (int32_t)(end - side->sent) > 0))
		side->sent = end;
	if (!tcp->rst && tcp->ack)
		side->acked = be32toh(tcp->ack_seq);
	int life = state ? lives[tcp_lives[state]] : 0;
	if (c->status & IPS_SEEN_REPLY)
		return life;
	return tcp->rst ? 0 : MIN(life, lives[UNACKNOWLEDGED_LIFE]);
}

static long follow_other(const struct net_ns *ns, struct connection *c)
{
	const struct tuple *tuple = &c->sides[ORIGINAL].tuple;
	const int *lives = ns->settings.conntrack_lives;
	if (tuple_is_icmp(tuple))
		return tuple->is_answer
			       ? -EINVAL
			       : lives[tuple->protocol == IPPROTO_ICMP ? ICMP_LIFE : ICMPV6_LIFE];
	if (tuple->protocol != IPPROTO_UDP)
		return lives[GENERIC_LIFE];
	if (!(c->status & IPS_SEEN_REPLY) || ns->now - c->began_at <= UDP_STREAM_AFTER * SECOND)
		return lives[UDP_LIFE];
	c->status |= IPS_ASSURED;
	return lives[UDP_STREAM_LIFE];
}

static void attach(struct passage *p, struct connection *c, enum direction direction, uint8_t state)
{
	p->connection = c;
	p->packet->tracking.id = c->id_node.key;
	p->packet->tracking.is_reply = direction;
	p->packet->tracking.state = state;
}

// An error is related to the connection of the packet that it quotes, if it goes to its sender.
static long follow_error(struct passage *p, struct slice quote)
{
	struct packet quoted;
	struct tuple tuple;
	enum direction direction;
	TRY(ip_parse(quote, IP_FROM_QUOTE, &quoted));
	TRY(tuple_parse(&quoted, p->zone, &tuple));
	tuple = tuple_invert(&tuple);
	struct connection *c = connection_find(p->ns, &tuple, &direction);
	if (!c || !ip_equal(quoted.source, p->packet->destination))
		return -EINVAL;
	attach(p, c, direction, TRACKED_RELATED);
	return 0;
}

static long follow(struct passage *p)
{
	struct packet *packet = p->packet;
	struct cursor head = packet_head(packet);
	struct tcphdr tcp = { 0 };
	struct icmphdr icmp;
	bool v4 = packet_is_v4(packet);
	if (packet->more_fragments || (has_ports(packet->protocol) && packet_pull(packet) < 0))
		return -EINVAL;
	if (packet->protocol == IPPROTO_TCP) {
		head = packet_head(packet);
		TRY(cur_bytes(&head, &tcp, sizeof tcp));
		if (!is_valid_tcp(tcp.th_flags))
			return -EINVAL;
	} else if (packet->protocol == icmp_protocol(v4)) {
		if (cur_bytes(&head, &icmp, sizeof icmp) < 0 || !packet_is_intact(packet))
			return -EINVAL;
		if (icmp_is_error(v4, icmp.type))
			return follow_error(p, packet_rest(packet, head));
		if (!v4 && icmp.type >= MLD_LISTENER_QUERY && icmp.type <= ND_NEIGHBOR_ADVERT) {
			packet->tracking.state = UNTRACKED;
			return 0;
		}
	}
	struct tuple tuple;
	TRY(tuple_parse(packet, p->zone, &tuple));
	enum direction direction = ORIGINAL;
	struct connection *c = connection_find(p->ns, &tuple, &direction);
	if (c && tcp.syn && !tcp.ack &&
	    (c->tcp_state == TCP_CONNTRACK_TIME_WAIT || c->tcp_state == TCP_CONNTRACK_CLOSE)) {
		connection_free(p->ns, MOVE(c));
		direction = ORIGINAL;
	}
	if (!c && !(c = connection_new(p->ns, &tuple)))
		return -ENOMEM;
	long life =
		TRY(packet->protocol == IPPROTO_TCP ? follow_tcp(p->ns->settings.conntrack_lives, c,
								 direction, packet, &tcp)
						    : follow_other(p->ns, c));
	c->timer.deadline = p->ns->now + life * SECOND;
	if (c->status & IPS_CONFIRMED)
		net_timer_set(p->ns, &c->timer, c->timer.deadline);
	c->status |= direction == REPLY ? IPS_SEEN_REPLY : 0;
	attach(p, c, direction, c->status & IPS_SEEN_REPLY ? TRACKED_ESTABLISHED : TRACKED_NEW);
	return 0;
}

long conntrack_follow(struct passage *p)
{
	if (p->connection || p->packet->tracking.state == UNTRACKED)
		return 0;
	p->packet->tracking.state = TRACKED_INVALID;
	return follow(p) == -ENOMEM ? -EPERM : 0;
}

long conntrack_find_translation(struct net_ns *ns, struct endpoint local, struct endpoint remote,
				struct translation *out)
{
	struct tuple sent = { { local.address, remote.address },
			      { local.port, remote.port },
			      .protocol = IPPROTO_TCP };
	enum direction direction;
	const struct connection *c = ns->netfilter ? connection_find(ns, &sent, &direction) : NULL;
	if (!c)
		return -ENOENT;
	const struct tuple *first = &c->sides[ORIGINAL].tuple, *peer = &c->sides[!direction].tuple;
	*out = (struct translation){ { first->address[DESTINATION], first->port[DESTINATION] },
				     { peer->address[SOURCE], peer->port[SOURCE] },
				     { peer->address[DESTINATION], peer->port[DESTINATION] } };
	return 0;
}
