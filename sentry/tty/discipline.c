#include "sentry/tty/discipline.h"

#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>

enum {
	DISABLED = 0,	     // a control character that is off; at the end of a line, end of file
	ECHO_RESERVE = 4096, // of the output, which writes leave for echo
	TAB_WIDTH = 8,
	DELETE = 0x7f,
};

static bool has_input_mode(const struct discipline *d, tcflag_t modes)
{
	return (d->modes.c_iflag & modes) == modes;
}

static bool has_output_mode(const struct discipline *d, tcflag_t modes)
{
	return (d->modes.c_oflag & modes) == modes;
}

static bool has_local_mode(const struct discipline *d, tcflag_t modes)
{
	return (d->modes.c_lflag & modes) == modes;
}

// With EXTPROC, the master does the editing.
static bool is_editing(const struct discipline *d)
{
	return has_local_mode(d, ICANON) && !has_local_mode(d, EXTPROC);
}

static bool is_key(const struct discipline *d, uint8_t key, int which)
{
	return key != DISABLED && key == d->modes.c_cc[which];
}

static bool is_control(uint8_t c)
{
	return c < ' ' || c == DELETE;
}

static bool is_continuation(const struct discipline *d, uint8_t c)
{
	return has_input_mode(d, IUTF8) && (c & 0xc0) == 0x80;
}

// Latin-1's letters count, as on Linux, which takes in the first bytes of UTF-8.
static bool is_in_word(uint8_t c)
{
	return c == '_' || (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z') ||
	       (c >= 0xc0 && c != 0xd7 && c != 0xf7);
}

static size_t output_room(const struct discipline *d)
{
	return OUTPUT_SIZE - (d->written_at - d->shown_at);
}

static void emit(struct discipline *d, uint8_t c)
{
	if (output_room(d))
		d->output[d->written_at++ % OUTPUT_SIZE] = c;
}

static void put_newline(struct discipline *d)
{
	if (has_output_mode(d, ONLCR))
		emit(d, '\r');
	if (d->modes.c_oflag & (ONLCR | ONLRET))
		d->column = 0;
	d->line_column = d->column;
	emit(d, '\n');
}

static void put_return(struct discipline *d)
{
	if (has_output_mode(d, ONOCR) && !d->column)
		return;
	if (!has_output_mode(d, OCRNL) || has_output_mode(d, ONLRET))
		d->line_column = d->column = 0;
	emit(d, has_output_mode(d, OCRNL) ? '\n' : '\r');
}

static void put_tab(struct discipline *d)
{
	unsigned width = TAB_WIDTH - d->column % TAB_WIDTH;
	d->column += width;
	if ((d->modes.c_oflag & TABDLY) != XTABS)
		emit(d, '\t');
	else
		while (width--)
			emit(d, ' ');
}

// Shows one character, translated as the output modes ask.
static void put(struct discipline *d, uint8_t c)
{
	if (!has_output_mode(d, OPOST)) {
		emit(d, c);
	} else if (c == '\n') {
		put_newline(d);
	} else if (c == '\r') {
		put_return(d);
	} else if (c == '\t') {
		put_tab(d);
	} else {
		d->column -= c == '\b' && d->column;
		d->column += !is_control(c) && !is_continuation(d, c);
		emit(d, has_output_mode(d, OLCUC) && c >= 'a' && c <= 'z' ? c - ' ' : c);
	}
}

bool discipline_can_write(const struct discipline *d)
{
	return !d->stopped && output_room(d) > ECHO_RESERVE;
}

long discipline_write(struct discipline *d, struct iobuf *buf)
{
	long total = 0;
	while (buf->left && discipline_can_write(d)) {
		uint8_t chunk[4096];
		long len = iobuf_read(buf, chunk, sizeof chunk);
		if (len < 0)
			return total ? total : len;
		long used = 0;
		while (used < len && discipline_can_write(d))
			put(d, chunk[used++]);
		iobuf_rewind(buf, (size_t)(len - used));
		total += used;
	}
	return total ? total : -EAGAIN;
}

// Copies `len` bytes of a ring, from position *at, which it moves on.
static long copy_from_ring(struct iobuf *buf, const uint8_t *ring, size_t size, size_t *at,
			   size_t len)
{
	size_t done = 0;
	while (done < len) {
		long copied =
			iobuf_write(buf, ring + *at % size, MIN(len - done, size - *at % size));
		if (copied < 0)
			return done ? (long)done : copied;
		*at += (size_t)copied;
		done += (size_t)copied;
	}
	return (long)done;
}

size_t discipline_showable(const struct discipline *d)
{
	return (d->stopped ? d->stopped_at : d->written_at) - d->shown_at;
}

long discipline_show(struct discipline *d, struct iobuf *buf)
{
	return copy_from_ring(buf, d->output, OUTPUT_SIZE, &d->shown_at,
			      MIN(discipline_showable(d), buf->left));
}

// On Linux, up to a line's length of output is already in the master's queue, and survives a flush.
void discipline_flush_output(struct discipline *d)
{
	d->written_at = d->shown_at + MIN(discipline_showable(d), (size_t)LINE_LENGTH_MAX);
	d->stopped_at = d->written_at;
	d->status |= TIOCPKT_FLUSHWRITE;
}

void discipline_discard_shown(struct discipline *d)
{
	d->shown_at += discipline_showable(d);
}

static void set_stopped(struct discipline *d, bool stopped)
{
	if (d->stopped == stopped || (d->suspended && !stopped))
		return;
	d->stopped = stopped;
	d->stopped_at = d->written_at;
	d->status &= ~(TIOCPKT_START | TIOCPKT_STOP);
	d->status |= stopped ? TIOCPKT_STOP : TIOCPKT_START;
}

long discipline_flow(struct discipline *d, unsigned action)
{
	if (action == TCOOFF || action == TCOON) {
		bool changes = d->suspended != (action == TCOOFF);
		d->suspended = action == TCOOFF;
		if (changes)
			set_stopped(d, d->suspended);
		return 0;
	}
	if (action != TCIOFF && action != TCION)
		return -EINVAL;
	uint8_t key = d->modes.c_cc[action == TCIOFF ? VSTOP : VSTART];
	if (key != DISABLED)
		emit(d, key);
	return 0;
}

static uint8_t typed(const struct discipline *d, size_t at)
{
	return d->input[at % INPUT_SIZE];
}

static bool ends_line(const struct discipline *d, size_t at)
{
	return d->ends_line[at % INPUT_SIZE / 8] >> at % 8 & 1;
}

static bool is_end_of_file(const struct discipline *d, size_t at)
{
	return ends_line(d, at) && typed(d, at) == DISABLED;
}

static void store(struct discipline *d, uint8_t c)
{
	d->ends_line[d->typed_at % INPUT_SIZE / 8] &= ~(1 << d->typed_at % 8);
	d->input[d->typed_at++ % INPUT_SIZE] = c;
}

// Makes the last character the end of a line.
static void end_line(struct discipline *d)
{
	size_t last = d->typed_at - 1;
	d->ends_line[last % INPUT_SIZE / 8] |= 1 << last % 8;
	d->line_at = d->typed_at;
}

static bool echoes_as_caret(const struct discipline *d, uint8_t c)
{
	return has_local_mode(d, ECHOCTL) && is_control(c) && c != '\t';
}

static void echo(struct discipline *d, uint8_t c)
{
	if (!echoes_as_caret(d, c)) {
		put(d, c);
		return;
	}
	emit(d, '^');
	emit(d, c ^ '@');
	d->column += 2;
}

// ECHOPRT shows what was erased between a backslash and a slash.
static void finish_erasing(struct discipline *d)
{
	if (d->erasing)
		put(d, '/');
	d->erasing = false;
}

// Of a tab that has just been taken off the line.
static unsigned width_of_tab(const struct discipline *d)
{
	unsigned column = 0;
	size_t at = d->typed_at;
	for (; at > d->line_at && typed(d, at - 1) != '\t'; at--) {
		uint8_t c = typed(d, at - 1);
		column += is_control(c) ? 2 * echoes_as_caret(d, c) : !is_continuation(d, c);
	}
	return TAB_WIDTH - (column + (at == d->line_at ? d->line_column : 0)) % TAB_WIDTH;
}

// Of the `len` bytes that have just been taken off the line.
static void echo_erasure(struct discipline *d, size_t len, int key)
{
	uint8_t c = typed(d, d->typed_at);
	if (has_local_mode(d, ECHOPRT)) {
		if (!d->erasing)
			put(d, '\\');
		d->erasing = true;
		for (size_t i = 0; i < len; i++)
			echo(d, typed(d, d->typed_at + i));
	} else if (key == VERASE && !has_local_mode(d, ECHOE)) {
		echo(d, d->modes.c_cc[VERASE]);
	} else if (c == '\t') {
		for (unsigned width = width_of_tab(d); width; width--)
			put(d, '\b');
	} else {
		for (int width = is_control(c) ? 2 * echoes_as_caret(d, c) : 1; width; width--) {
			put(d, '\b');
			put(d, ' ');
			put(d, '\b');
		}
	}
}

static void kill_line_unseen(struct discipline *d)
{
	d->typed_at = d->line_at;
	if (!has_local_mode(d, ECHO))
		return;
	finish_erasing(d);
	echo(d, d->modes.c_cc[VKILL]);
	if (has_local_mode(d, ECHOK))
		put(d, '\n');
}

// `key` is VERASE, VWERASE or VKILL.
static void erase(struct discipline *d, int key)
{
	if (d->typed_at == d->line_at)
		return;
	if (key == VKILL && !has_local_mode(d, ECHO | ECHOK | ECHOKE | ECHOE)) {
		kill_line_unseen(d);
		return;
	}
	for (bool in_word = false; d->typed_at > d->line_at;) {
		size_t at = d->typed_at - 1;
		while (at > d->line_at && is_continuation(d, typed(d, at)))
			at--;
		uint8_t c = typed(d, at);
		if (is_continuation(d, c) || (key == VWERASE && in_word && !is_in_word(c)))
			break;
		in_word |= is_in_word(c);
		size_t len = d->typed_at - at;
		d->typed_at = at;
		if (has_local_mode(d, ECHO))
			echo_erasure(d, len, key);
		if (key == VERASE)
			break;
	}
	if (d->typed_at == d->line_at && has_local_mode(d, ECHO))
		finish_erasing(d);
}

static void reprint(struct discipline *d, uint8_t key)
{
	finish_erasing(d);
	echo(d, key);
	put(d, '\n');
	for (size_t at = d->line_at; at < d->typed_at && output_room(d); at++)
		echo(d, typed(d, at));
}

static void echo_typed(struct discipline *d, uint8_t c)
{
	if (!has_local_mode(d, ECHO))
		return;
	finish_erasing(d);
	if (d->typed_at == d->line_at)
		d->line_column = d->column;
	echo(d, c);
}

static void store_data(struct discipline *d, uint8_t c)
{
	size_t copies = c == 0xff && has_input_mode(d, PARMRK) ? 2 : 1;
	if (is_editing(d) && d->typed_at - d->line_at + copies > LINE_LENGTH_MAX)
		return;
	while (copies--)
		store(d, c);
}

static void quote_next(struct discipline *d)
{
	d->quoting = true;
	if (has_local_mode(d, ECHO))
		finish_erasing(d);
	if (has_local_mode(d, ECHO | ECHOCTL)) {
		put(d, '^');
		put(d, '\b');
	}
}

// False if it is an ordinary character.
static bool edit(struct discipline *d, uint8_t key)
{
	bool extended = has_local_mode(d, IEXTEN);
	if (is_key(d, key, VERASE)) {
		erase(d, VERASE);
	} else if (extended && is_key(d, key, VWERASE)) {
		erase(d, VWERASE);
	} else if (is_key(d, key, VKILL)) {
		erase(d, VKILL);
	} else if (extended && is_key(d, key, VLNEXT)) {
		quote_next(d);
	} else if (extended && has_local_mode(d, ECHO) && is_key(d, key, VREPRINT)) {
		reprint(d, key);
	} else if (key == '\n') {
		if (d->modes.c_lflag & (ECHO | ECHONL))
			put(d, key);
		store(d, key);
		end_line(d);
	} else if (is_key(d, key, VEOF)) {
		store(d, DISABLED);
		end_line(d);
	} else if (is_key(d, key, VEOL) || (extended && is_key(d, key, VEOL2))) {
		echo_typed(d, key);
		store(d, key);
		end_line(d);
	} else {
		return false;
	}
	return true;
}

static int signal_of(const struct discipline *d, uint8_t key)
{
	if (!has_local_mode(d, ISIG))
		return 0;
	if (is_key(d, key, VINTR))
		return SIGINT;
	if (is_key(d, key, VQUIT))
		return SIGQUIT;
	return is_key(d, key, VSUSP) ? SIGTSTP : 0;
}

void discipline_flush_input(struct discipline *d)
{
	d->read_at = d->line_at = d->typed_at;
	d->erasing = false;
	d->status |= TIOCPKT_FLUSHREAD;
}

static void interrupt(struct discipline *d, uint8_t key)
{
	if (!has_local_mode(d, NOFLSH)) {
		discipline_flush_input(d);
		discipline_flush_output(d);
	}
	if (has_input_mode(d, IXON))
		set_stopped(d, false);
	if (has_local_mode(d, ECHO))
		echo(d, key);
}

static void take_key(struct discipline *d, uint8_t key)
{
	bool was_return = key == '\r';
	if (was_return && has_input_mode(d, IGNCR))
		return;
	if (was_return && has_input_mode(d, ICRNL))
		key = '\n';
	else if (key == '\n' && has_input_mode(d, INLCR))
		key = '\r';
	if (is_editing(d) && edit(d, key))
		return;
	if (was_return && key == '\n' && has_local_mode(d, ECHO))
		put(d, key);
	else
		echo_typed(d, key);
	store_data(d, key);
}

bool discipline_can_type(const struct discipline *d)
{
	return d->typed_at - d->read_at + 2 <= INPUT_SIZE;
}

int discipline_type(struct discipline *d, uint8_t key)
{
	if (has_input_mode(d, ISTRIP))
		key &= 0x7f;
	if (has_input_mode(d, IUCLC) && has_local_mode(d, IEXTEN) && key >= 'A' && key <= 'Z')
		key |= ' ';
	if (has_local_mode(d, EXTPROC)) {
		store(d, key);
		return 0;
	}
	bool quoted = d->quoting;
	d->quoting = false;
	if (!quoted && has_input_mode(d, IXON) &&
	    (is_key(d, key, VSTART) || is_key(d, key, VSTOP))) {
		set_stopped(d, !is_key(d, key, VSTART));
		return 0;
	}
	int signal = quoted ? 0 : signal_of(d, key);
	if (signal) {
		interrupt(d, key);
		return signal;
	}
	if (has_input_mode(d, IXON | IXANY))
		set_stopped(d, false);
	if (quoted) {
		echo_typed(d, key);
		store_data(d, key);
	} else {
		take_key(d, key);
	}
	return 0;
}

bool discipline_can_read(const struct discipline *d)
{
	if (is_editing(d))
		return d->line_at > d->read_at;
	const cc_t *cc = d->modes.c_cc;
	return d->typed_at - d->read_at >= (cc[VMIN] && !cc[VTIME] ? cc[VMIN] : 1U);
}

size_t discipline_readable(const struct discipline *d)
{
	if (!is_editing(d))
		return d->typed_at - d->read_at;
	size_t count = 0;
	for (size_t at = d->read_at; at < d->line_at; at++)
		count += !is_end_of_file(d, at);
	return count;
}

static long read_line(struct discipline *d, struct iobuf *buf)
{
	size_t last = d->read_at;
	while (!ends_line(d, last))
		last++;
	size_t end = last + !is_end_of_file(d, last);
	long len = TRY(copy_from_ring(buf, d->input, INPUT_SIZE, &d->read_at,
				      MIN(end - d->read_at, buf->left)));
	if (d->read_at == end)
		d->read_at = last + 1;
	return len;
}

long discipline_read(struct discipline *d, struct iobuf *buf)
{
	if (is_editing(d))
		return d->line_at > d->read_at ? read_line(d, buf) : -EAGAIN;
	size_t len = d->typed_at - d->read_at;
	if (!len)
		return -EAGAIN;
	if (len == 1 && has_local_mode(d, ICANON) && is_key(d, typed(d, d->read_at), VEOF)) {
		d->read_at++;
		return 0;
	}
	return copy_from_ring(buf, d->input, INPUT_SIZE, &d->read_at, MIN(len, buf->left));
}

static bool has_standard_flow_keys(const struct termios2 *modes)
{
	return (modes->c_iflag & IXON) && modes->c_cc[VSTOP] == ('S' ^ '@') &&
	       modes->c_cc[VSTART] == ('Q' ^ '@');
}

void discipline_set_modes(struct discipline *d, const struct termios2 *modes)
{
	struct termios2 old = d->modes;
	d->modes = *modes;
	d->modes.c_cflag = (modes->c_cflag & ~(CSIZE | PARENB)) | CS8 | CREAD;
	if ((old.c_lflag ^ modes->c_lflag) & (ICANON | EXTPROC)) {
		// When ICANON changes, pending input loses its line ends, or becomes a single line.
		memset(d->ends_line, 0, sizeof d->ends_line);
		d->line_at = d->read_at;
		d->quoting = d->erasing = false;
		if (is_editing(d) && d->typed_at > d->read_at)
			end_line(d);
	}
	if (old.c_iflag & ~modes->c_iflag & IXON)
		set_stopped(d, false);
	if (has_standard_flow_keys(&old) != has_standard_flow_keys(modes)) {
		d->status &= ~(TIOCPKT_DOSTOP | TIOCPKT_NOSTOP);
		d->status |= has_standard_flow_keys(modes) ? TIOCPKT_DOSTOP : TIOCPKT_NOSTOP;
	}
	if ((old.c_lflag | modes->c_lflag) & EXTPROC)
		d->status |= TIOCPKT_IOCTL;
}

// A load starts both rings at 0.
long discipline_snapshot(struct snapshot *s, struct discipline *d)
{
	TRY(snapshot_bytes(s, &d->modes, sizeof d->modes));
	TRY(SNAP(s, d->status, d->quoting, d->erasing, d->stopped, d->suspended, d->column,
		 d->line_column));
	size_t unread = d->typed_at - d->read_at,
	       lines = is_editing(d) ? d->line_at - d->read_at : 0;
	size_t unshown = d->written_at - d->shown_at, showable = discipline_showable(d);
	TRY(SNAP(s, unread, lines, unshown, showable));
	TRY(SNAP_CHECK(s, lines <= unread && unread <= INPUT_SIZE && showable <= unshown &&
				  unshown <= OUTPUT_SIZE));
	if (s->loading) {
		d->typed_at = unread;
		d->line_at = lines;
		d->written_at = unshown;
		d->stopped_at = showable;
	}
	for (size_t at = d->read_at; at < d->typed_at; at++) {
		uint8_t *ends = &d->ends_line[at % INPUT_SIZE / 8];
		bool is_end = *ends >> at % 8 & 1;
		TRY(SNAP(s, d->input[at % INPUT_SIZE], is_end));
		TRY(SNAP_CHECK(s, is_end || at - d->read_at + 1 != lines));
		*ends |= is_end << at % 8;
	}
	for (size_t at = d->shown_at; at < d->written_at; at++)
		TRY(snapshot_bytes(s, &d->output[at % OUTPUT_SIZE], 1));
	return 0;
}
