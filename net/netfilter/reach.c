// What packets can reach from the base chains. Each chain and map is visited once, so the check
// takes time in proportion to the rule set, though the paths through it may be far more.
#include "net/netfilter/ruleset.h"

static void widen(struct reach *reach, const uint16_t *barred, uint8_t depth)
{
	reach->barred[0] |= barred[0];
	reach->barred[1] |= barred[1];
	reach->depth = MAX(reach->depth, depth);
}

static long visit(uint64_t batch, struct nft_object *object, unsigned level);

// `level` counts the chains that lead here.
static long visit_chain(uint64_t batch, struct nft_chain *chain, unsigned level, struct reach *out)
{
	if (level == CHAIN_DEPTH_MAX) // which every loop comes to
		return -EMLINK;
	LIST_FOR_EACH(rule, &chain->rules, struct nft_rule, object.node) {
		out->steps++;
		for (const struct expression *e = rule->expressions;
		     e < rule->expressions + rule->count; e++) {
			struct nft_object *target = e->data.target;
			widen(out, e->barred, 0);
			out->steps += 1U + e->extra_steps;
			if (target) {
				TRY(visit(batch, target, level + 1));
				widen(out, target->reach.barred, target->reach.depth);
				out->steps += target->reach.steps;
			}
			if (out->steps > STEPS_AT_HOOK_MAX)
				return -E2BIG;
		}
	}
	out->depth++;
	return 0;
}

static long visit_map(uint64_t batch, struct nft_set *set, unsigned level, struct reach *out)
{
	LIST_FOR_EACH(element, &set->elements, struct nft_element, object.node) {
		struct nft_object *target = element->data.target;
		if (!target)
			continue;
		TRY(visit(batch, target, level));
		widen(out, target->reach.barred, target->reach.depth);
		out->steps = MAX(out->steps, target->reach.steps);
	}
	return 0;
}

static long visit(uint64_t batch, struct nft_object *object, unsigned level)
{
	if (object->reach.batch != batch) {
		struct reach reach = { batch };
		if (object->kind == KIND_CHAIN)
			TRY(visit_chain(batch, chain_of(object), level, &reach));
		else if (object->kind == KIND_SET && set_of(object)->has_verdicts)
			TRY(visit_map(batch, set_of(object), level, &reach));
		object->reach = reach;
	}
	return level + object->reach.depth > CHAIN_DEPTH_MAX ? -EMLINK : 0;
}

// Gives the steps that they take together.
static long check_base_chains(uint64_t batch, const struct list *hooked, unsigned place)
{
	long steps = 0;
	LIST_FOR_EACH(chain, hooked, struct nft_chain, hook_node) {
		TRY(visit(batch, &chain->object, 0));
		const struct reach *reach = &chain->object.reach;
		if ((reach->barred[0] | reach->barred[1]) & place)
			return reach->barred[0] & place ? -EOPNOTSUPP : -EINVAL;
		steps += reach->steps;
	}
	return steps;
}

long nft_check_reach(const struct netfilter *nf)
{
	for (unsigned hook = 0; hook < HOOKS; hook++) {
		long steps =
			TRY(check_base_chains(nf->batches, &nf->hooked[hook][false], 1U << hook));
		steps += TRY(check_base_chains(nf->batches, &nf->hooked[hook][true], IN_NAT(hook)));
		if (steps > STEPS_AT_HOOK_MAX)
			return -E2BIG;
	}
	return 0;
}
