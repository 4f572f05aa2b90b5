// Registers and data, and the expressions that work on those alone.
#include "net/netfilter/ruleset.h"

enum { DEFAULT_BURST = 5 };

long register_parse(struct cursor attributes, uint16_t type, size_t len, uint8_t *out)
{
	uint32_t number;
	TRY(attribute_be32(attributes, type, &number));
	if (number == NFT_REG_VERDICT || !len)
		return -EINVAL;
	size_t at = number <= NFT_REG_4 ? (number - NFT_REG_1) * (size_t)NFT_REG_SIZE
					: (number - NFT_REG32_00) * (size_t)NFT_REG32_SIZE;
	if (at > REGISTER_BYTES || len > REGISTER_BYTES - at)
		return -ERANGE;
	*out = (uint8_t)at;
	return 0;
}

int register_store(const struct expression *e, struct evaluation *v, const void *bytes)
{
	memmove(v->registers + e->destination, bytes, e->len);
	memset(v->registers + e->destination + e->len, 0, NLA_ALIGN(e->len) - e->len);
	return NFT_CONTINUE;
}

static long value_parse(struct cursor attributes, uint16_t type, struct cursor *out)
{
	*out = attribute(attribute(attributes, type), NFTA_DATA_VALUE);
	return !out->left ? -EINVAL : out->left > NFT_DATA_VALUE_MAXLEN ? -ERANGE : 0;
}

long data_parse(struct batch *b, struct cursor attributes, struct nft_data *out)
{
	struct cursor verdict = attribute(attributes, NFTA_DATA_VERDICT);
	out->bytes = attribute(attributes, NFTA_DATA_VALUE);
	if (out->bytes.at)
		return out->bytes.left && out->bytes.left <= NFT_DATA_VALUE_MAXLEN ? 0 : -EINVAL;
	uint32_t code;
	TRY(attribute_be32(verdict, NFTA_VERDICT_CODE, &code));
	out->verdict = (int)code;
	if (out->verdict < NFT_RETURN || out->verdict > NF_ACCEPT)
		return code == NF_QUEUE ? -EOPNOTSUPP : -EINVAL;
	if (out->verdict != NFT_JUMP && out->verdict != NFT_GOTO)
		return 0;
	TRY(nft_lookup(b, &b->table->object, KIND_CHAIN, verdict,
		       (struct nft_naming){ 0, NFTA_VERDICT_CHAIN, NFTA_VERDICT_CHAIN_ID },
		       &out->target));
	return chain_of(out->target)->type ? -EOPNOTSUPP : 0;
}

void data_list(const struct nft_data *data, uint16_t type, struct text *out)
{
	NEST(out, type);
	if (data->bytes.at) {
		attribute_put(out, NFTA_DATA_VALUE, data->bytes.at, data->bytes.left);
		return;
	}
	NEST(out, NFTA_DATA_VERDICT);
	attribute_put_be32(out, NFTA_VERDICT_CODE, (uint32_t)data->verdict);
	if (data->target)
		attribute_put_string(out, NFTA_VERDICT_CHAIN, data->target->name);
}

int data_apply(const struct nft_data *data, const struct expression *e, struct evaluation *v)
{
	v->target = data->target;
	return data->bytes.at ? register_store(e, v, data->bytes.at) : data->verdict;
}

static long immediate_parse(struct batch *b, struct expression *e)
{
	TRY(data_parse(b, attribute(e->given, NFTA_IMMEDIATE_DATA), &e->data));
	e->len = (uint8_t)e->data.bytes.left;
	if (e->len)
		return register_parse(e->given, NFTA_IMMEDIATE_DREG, e->len, &e->destination);
	return attribute_be32_or(e->given, NFTA_IMMEDIATE_DREG, NFT_REG_1) == NFT_REG_VERDICT
		       ? 0
		       : -EINVAL;
}

static int immediate_run(struct expression *e, struct evaluation *v)
{
	return data_apply(&e->data, e, v);
}

static void immediate_list(const struct expression *e, struct text *out)
{
	data_list(&e->data, NFTA_IMMEDIATE_DATA, out);
}

static long cmp_parse(struct batch *b, struct expression *e)
{
	TRY(attribute_be32(e->given, NFTA_CMP_OP, &e->operation));
	TRY(e->operation > NFT_CMP_GTE ? -EINVAL
				       : value_parse(e->given, NFTA_CMP_DATA, &e->data.bytes));
	return register_parse(e->given, NFTA_CMP_SREG, e->data.bytes.left, &e->source);
}

static int compare(const struct expression *e, const struct evaluation *v, struct cursor value)
{
	return memcmp(v->registers + e->source, value.at, value.left);
}

static int cmp_run(struct expression *e, struct evaluation *v)
{
	enum { LESS = 1, EQUAL = 2, MORE = 4 };
	static const uint8_t admitted[] = { [NFT_CMP_EQ] = EQUAL, [NFT_CMP_NEQ] = LESS | MORE,
					    [NFT_CMP_LT] = LESS,  [NFT_CMP_LTE] = LESS | EQUAL,
					    [NFT_CMP_GT] = MORE,  [NFT_CMP_GTE] = MORE | EQUAL };
	int order = compare(e, v, e->data.bytes);
	return go_on_if(admitted[e->operation] & (order < 0 ? LESS : order ? MORE : EQUAL));
}

static long range_parse(struct batch *b, struct expression *e)
{
	TRY(attribute_be32(e->given, NFTA_RANGE_OP, &e->operation));
	TRY(value_parse(e->given, NFTA_RANGE_FROM_DATA, &e->data.bytes));
	TRY(value_parse(e->given, NFTA_RANGE_TO_DATA, &e->second));
	if (e->operation > NFT_RANGE_NEQ || e->second.left != e->data.bytes.left)
		return -EINVAL;
	return register_parse(e->given, NFTA_RANGE_SREG, e->second.left, &e->source);
}

static int range_run(struct expression *e, struct evaluation *v)
{
	bool is_inside = compare(e, v, e->data.bytes) >= 0 && compare(e, v, e->second) <= 0;
	return go_on_if(is_inside == (e->operation == NFT_RANGE_EQ));
}

// Both that read one register and write another have those as their first two attributes.
static long parse_transform(struct expression *e, uint16_t len_type)
{
	uint32_t len;
	TRY(attribute_be32(e->given, len_type, &len));
	e->len = (uint8_t)len;
	TRY(register_parse(e->given, NFTA_BITWISE_SREG, len, &e->source));
	return register_parse(e->given, NFTA_BITWISE_DREG, len, &e->destination);
}

static long bitwise_parse(struct batch *b, struct expression *e)
{
	TRY(parse_transform(e, NFTA_BITWISE_LEN));
	e->operation = attribute_be32_or(e->given, NFTA_BITWISE_OP, NFT_BITWISE_BOOL);
	if (e->operation > NFT_BITWISE_RSHIFT || (e->operation && e->len > sizeof(uint32_t)))
		return -EOPNOTSUPP;
	if (e->operation) {
		TRY(value_parse(e->given, NFTA_BITWISE_DATA, &e->second));
		TRY(cur_le32(&e->second, &e->offset));
		return e->offset < 32 ? 0 : -EINVAL;
	}
	TRY(value_parse(e->given, NFTA_BITWISE_MASK, &e->data.bytes));
	TRY(value_parse(e->given, NFTA_BITWISE_XOR, &e->second));
	return e->data.bytes.left == e->len && e->second.left == e->len ? 0 : -EINVAL;
}

static int bitwise_run(struct expression *e, struct evaluation *v)
{
	uint32_t word;
	memcpy(&word, v->registers + e->source, sizeof word);
	word = e->operation == NFT_BITWISE_LSHIFT ? word << e->offset : word >> e->offset;
	if (e->operation)
		return register_store(e, v, &word);
	uint8_t bytes[REGISTER_BYTES];
	for (size_t i = 0; i < e->len; i++)
		bytes[i] = (v->registers[e->source + i] & e->data.bytes.at[i]) ^ e->second.at[i];
	return register_store(e, v, bytes);
}

static long byteorder_parse(struct batch *b, struct expression *e)
{
	TRY(attribute_be32(e->given, NFTA_BYTEORDER_OP, &e->operation));
	TRY(attribute_be32(e->given, NFTA_BYTEORDER_SIZE, &e->offset));
	if (e->operation > NFT_BYTEORDER_HTON ||
	    (e->offset != 2 && e->offset != 4 && e->offset != 8))
		return -EINVAL;
	return parse_transform(e, NFTA_BYTEORDER_LEN);
}

static int byteorder_run(struct expression *e, struct evaluation *v)
{
	uint8_t bytes[REGISTER_BYTES] = { 0 };
	size_t flip = BYTE_ORDER == BIG_ENDIAN ? 0 : e->offset - 1;
	for (size_t i = 0; i < e->len; i++)
		bytes[i] = v->registers[e->source + ((i | flip) < e->len ? i ^ flip : i)];
	return register_store(e, v, bytes);
}

struct nft_counts counts_parse(struct cursor attributes)
{
	return (struct nft_counts){ attribute_be64(attributes, NFTA_COUNTER_PACKETS),
				    attribute_be64(attributes, NFTA_COUNTER_BYTES) };
}

void counts_list(struct nft_counts counts, struct text *out)
{
	attribute_put_be64(out, NFTA_COUNTER_BYTES, counts.bytes);
	attribute_put_be64(out, NFTA_COUNTER_PACKETS, counts.packets);
}

void counts_add(struct nft_counts *counts, const struct packet *packet)
{
	counts->packets++;
	counts->bytes += packet_size(packet);
}

static long counter_parse(struct batch *b, struct expression *e)
{
	e->counts = counts_parse(e->given);
	return 0;
}

static int counter_run(struct expression *e, struct evaluation *v)
{
	counts_add(e->data.target ? &counter_of(e->data.target)->counts : &e->counts, v->p->packet);
	return NFT_CONTINUE;
}

static void counter_list(const struct expression *e, struct text *out)
{
	counts_list(e->counts, out);
}

const struct expression_type counter_type = { "counter",   NFTA_COUNTER_PAD, counter_parse,
					      counter_run, UINT32_MAX,	     counter_list };

static long objref_parse(struct batch *b, struct expression *e)
{
	if (attribute_be32_or(e->given, NFTA_OBJREF_IMM_TYPE, 0) != NFT_OBJECT_COUNTER)
		return -ENOENT;
	return nft_lookup(b, &b->table->object, KIND_COUNTER, e->given,
			  (struct nft_naming){ .name = NFTA_OBJREF_IMM_NAME }, &e->data.target);
}

static void objref_list(const struct expression *e, struct text *out)
{
	attribute_put_string(out, NFTA_OBJREF_IMM_NAME, e->data.target->name);
}

static long limit_parse(struct batch *b, struct expression *e)
{
	double rate = (double)attribute_be64(e->given, NFTA_LIMIT_RATE),
	       seconds = (double)attribute_be64(e->given, NFTA_LIMIT_UNIT);
	uint32_t burst = attribute_be32_or(e->given, NFTA_LIMIT_BURST, 0);
	e->operation = attribute_be32_or(e->given, NFTA_LIMIT_TYPE, NFT_LIMIT_PKTS);
	e->flags = attribute_be32_or(e->given, NFTA_LIMIT_FLAGS, 0);
	if (e->operation > NFT_LIMIT_PKT_BYTES || e->flags > NFT_LIMIT_F_INV)
		return -EOPNOTSUPP;
	if (rate < 1 || seconds < 1)
		return -EINVAL;
	double capacity = e->operation == NFT_LIMIT_PKTS ? (burst ?: DEFAULT_BURST) : rate + burst;
	e->bucket =
		(struct token_bucket){ capacity, capacity, rate / seconds / SECOND, b->ns->now };
	return 0;
}

static int limit_run(struct expression *e, struct evaluation *v)
{
	struct token_bucket *bucket = &e->bucket;
	double cost = e->operation == NFT_LIMIT_PKTS ? 1 : packet_size(v->p->packet),
	       earned = (double)(v->p->ns->now - bucket->filled_at) * bucket->per_nanosecond;
	bucket->filled_at = v->p->ns->now;
	bucket->tokens = MIN(bucket->tokens + earned, bucket->capacity);
	bool is_within = bucket->tokens >= cost;
	bucket->tokens -= is_within ? cost : 0;
	return go_on_if(is_within != e->flags);
}

static long numgen_parse(struct batch *b, struct expression *e)
{
	uint32_t last;
	TRY(attribute_be32(e->given, NFTA_NG_TYPE, &e->operation));
	TRY(attribute_be32(e->given, NFTA_NG_MODULUS, &e->flags));
	e->offset = attribute_be32_or(e->given, NFTA_NG_OFFSET, 0);
	if (e->operation > NFT_NG_RANDOM)
		return -EINVAL;
	if (!e->flags || add_overflows(e->offset, e->flags - 1, &last))
		return e->flags ? -EOVERFLOW : -ERANGE;
	return register_parse(e->given, NFTA_NG_DREG, e->len = sizeof(uint32_t), &e->destination);
}

static int numgen_run(struct expression *e, struct evaluation *v)
{
	uint64_t number = e->operation == NFT_NG_RANDOM ? net_random(v->p->ns) : e->number++;
	return register_store(e, v, &(uint32_t){ e->offset + (uint32_t)(number % e->flags) });
}

#define TYPE(...)                       \
	&(const struct expression_type) \
	{                               \
		__VA_ARGS__             \
	}
static const struct expression_type *const types[] = {
	TYPE("immediate", NFTA_IMMEDIATE_DATA, immediate_parse, immediate_run,
	     1 << NFTA_IMMEDIATE_DATA, immediate_list),
	TYPE("cmp", NFTA_CMP_DATA, cmp_parse, cmp_run),
	TYPE("range", NFTA_RANGE_TO_DATA, range_parse, range_run),
	TYPE("bitwise", NFTA_BITWISE_DATA, bitwise_parse, bitwise_run),
	TYPE("byteorder", NFTA_BYTEORDER_SIZE, byteorder_parse, byteorder_run),
	TYPE("objref", NFTA_OBJREF_IMM_NAME, objref_parse, counter_run, 1 << NFTA_OBJREF_IMM_NAME,
	     objref_list),
	TYPE("limit", NFTA_LIMIT_PAD, limit_parse, limit_run),
	TYPE("numgen", NFTA_NG_OFFSET, numgen_parse, numgen_run),
	&counter_type,
	&lookup_type,
	&dynset_type,
	&payload_type,
	&meta_type,
	&ct_type,
	&fib_type,
	&nat_type,
	&masq_type,
	&redir_type,
	&reject_type,
	&notrack_type,
	&log_type,
	&match_type,
	&target_type,
};

long expression_parse(struct batch *b, struct cursor attributes, struct expression *out)
{
	struct cursor name = attribute_string(attributes, NFTA_EXPR_NAME);
	for (size_t i = 0; i < ARRAY_SIZE(types) && !out->type; i++)
		if (cursor_is(name, types[i]->name))
			out->type = types[i];
	batch_name_expression(b, name);
	if (!out->type)
		return name.at ? -ENOENT : -EINVAL;
	out->given = attribute(attributes, NFTA_EXPR_DATA);
	TRY(attributes_check(out->given, out->type->last_attribute));
	if (out->type->parse)
		TRY(out->type->parse(b, out));
	*b->expression = 0;
	return 0;
}

void expression_list(const struct expression *e, struct text *out)
{
	NEST(out, NFTA_LIST_ELEM);
	attribute_put_string(out, NFTA_EXPR_NAME, cursor_of(e->type->name, strlen(e->type->name)));
	NEST(out, NFTA_EXPR_DATA);
	attributes_copy(out, e->given, ~e->type->live);
	if (e->type->list)
		e->type->list(e, out);
}
