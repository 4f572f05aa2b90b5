// A terminal's two sides and its modes, in any order.
#include "sentry/tty/terminal.h"

#include <signal.h>

#include "sentry/tty/discipline.h"
#include "tests/fuzz/parsers/input.h"

enum step { TYPE, HOLD_KEY, SHOW, READ, WRITE, WRITE_MANY, SET_MODES, FLUSH, FLOW, STEPS };
enum { KEYS_MAX = 3 * INPUT_SIZE };

static uint8_t room[UINT16_MAX];
static size_t keys_left;

static void type(struct discipline *d, uint8_t key)
{
	if (!keys_left || !discipline_can_type(d))
		return;
	keys_left--;
	int signal = discipline_type(d, key);
	REQUIRE(!signal || signal == SIGINT || signal == SIGQUIT || signal == SIGTSTP);
}

static void transfer(struct discipline *d, long (*move)(struct discipline *, struct iobuf *),
		     const void *bytes, size_t len)
{
	struct iobuf buf = iobuf_of(bytes, len);
	long moved = move(d, &buf);
	REQUIRE(moved == -EAGAIN || (size_t)moved <= len);
}

static void take_step(struct discipline *d, struct cursor *input)
{
	struct cursor bytes;
	struct termios2 modes = d->modes;
	uint8_t key;
	switch (take_below(input, STEPS)) {
	case TYPE:
		for (bytes = take_chunk(input); bytes.left;)
			type(d, TAKE(&bytes, uint8_t));
		break;
	case HOLD_KEY:
		key = TAKE(input, uint8_t);
		// A key that shows the whole line again costs that much each time.
		for (unsigned n = TAKE(input, uint16_t) % (key == modes.c_cc[VREPRINT] ? 16 : 5000);
		     n; n--)
			type(d, key);
		break;
	case SHOW:
		transfer(d, discipline_show, room, TAKE(input, uint16_t));
		break;
	case READ:
		transfer(d, discipline_read, room, TAKE(input, uint16_t));
		break;
	case WRITE:
		bytes = take_chunk(input);
		transfer(d, discipline_write, bytes.at, bytes.left);
		break;
	case WRITE_MANY:
		memset(room, TAKE(input, uint8_t), sizeof room);
		transfer(d, discipline_write, room, TAKE(input, uint16_t));
		break;
	case SET_MODES:
		take_damage(input, &modes, sizeof modes);
		discipline_set_modes(d, &modes);
		break;
	case FLUSH:
		key = TAKE(input, uint8_t);
		(key & 1   ? discipline_flush_input
		 : key & 2 ? discipline_flush_output
			   : discipline_discard_shown)(d);
		break;
	default:
		IGNORE(discipline_flow(d, take_below(input, 5)));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	SCRATCH struct discipline *d = NEW(&kernel_account, struct discipline);
	d->modes = tty_default_modes;
	keys_left = KEYS_MAX;
	struct cursor input = cursor_of(data, size);
	for (int i = 0; input.left && i < STEPS_MAX; i++) {
		take_step(d, &input);
		// The rings index modulo their size, so an overrun would not show otherwise.
		REQUIRE((d->modes.c_lflag & (ICANON | EXTPROC)) != ICANON ||
			(d->read_at <= d->line_at && d->line_at <= d->typed_at));
		REQUIRE(d->typed_at - d->read_at <= INPUT_SIZE);
		REQUIRE(d->written_at - d->shown_at <= OUTPUT_SIZE);
		REQUIRE(discipline_readable(d) <= INPUT_SIZE &&
			discipline_showable(d) <= OUTPUT_SIZE);
	}
	return 0;
}
