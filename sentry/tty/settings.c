// A terminal's modes and window size, in each of the three layouts that Linux has for modes.
//
// Linux:   the only line discipline is N_TTY.
#include <string.h>

#include "sentry/tty/terminal.h"

#define CONTROL(letter) ((letter)&0x1f)

const struct termios2 tty_default_modes = {
	.c_iflag = ICRNL | IXON,
	.c_oflag = OPOST | ONLCR,
	.c_cflag = B38400 | CS8 | CREAD,
	.c_lflag = ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
	.c_cc = { [VINTR] = CONTROL('C'),
		  [VQUIT] = CONTROL('\\'),
		  [VERASE] = 0x7f,
		  [VKILL] = CONTROL('U'),
		  [VEOF] = CONTROL('D'),
		  [VMIN] = 1,
		  [VSTART] = CONTROL('Q'),
		  [VSTOP] = CONTROL('S'),
		  [VSUSP] = CONTROL('Z'),
		  [VREPRINT] = CONTROL('R'),
		  [VDISCARD] = CONTROL('O'),
		  [VWERASE] = CONTROL('W'),
		  [VLNEXT] = CONTROL('V') },
	.c_ispeed = 38400,
	.c_ospeed = 38400,
};

// System V's layout, with the low half of each flag word.
struct short_modes {
	uint16_t input, output, control, local;
	cc_t line, characters[NCC], padding;
};
_Static_assert(sizeof(struct short_modes) == 18, "struct termio");

// Stands for struct short_modes where the other layouts go by their size.
enum { SHORT_LAYOUT = 0 };

static speed_t speed_of(tcflag_t code, speed_t other)
{
	static const speed_t speeds[] = { 0,	   50,	    75,	     110,     134,     150,
					  200,	   300,	    600,     1200,    1800,    2400,
					  4800,	   9600,    19200,   38400,   57600,   115200,
					  230400,  460800,  500000,  576000,  921600,  1000000,
					  1152000, 1500000, 2000000, 2500000, 3000000, 3500000,
					  4000000 };
	if (code == BOTHER)
		return other;
	return speeds[code & CBAUDEX ? (code & ~CBAUDEX) + B38400 : code];
}

static tcflag_t blend(tcflag_t wanted, tcflag_t old, tcflag_t locked)
{
	return (wanted & ~locked) | (old & locked);
}

static void keep_locked_modes(struct tty *tty, struct termios2 *modes, const struct termios2 *old)
{
	GUARD(&tty->lock);
	const struct termios *locked = &tty->locked_modes;
	modes->c_iflag = blend(modes->c_iflag, old->c_iflag, locked->c_iflag);
	modes->c_oflag = blend(modes->c_oflag, old->c_oflag, locked->c_oflag);
	modes->c_cflag = blend(modes->c_cflag, old->c_cflag, locked->c_cflag);
	modes->c_lflag = blend(modes->c_lflag, old->c_lflag, locked->c_lflag);
	for (size_t i = 0; i < NCCS; i++)
		if (locked->c_cc[i])
			modes->c_cc[i] = old->c_cc[i];
}

static long fetch_short_modes(struct iobuf *memory, struct termios2 *modes)
{
	struct short_modes given;
	TRY(ioctl_get(memory, &given, sizeof given));
	modes->c_iflag = blend(given.input, modes->c_iflag, ~(tcflag_t)UINT16_MAX);
	modes->c_oflag = blend(given.output, modes->c_oflag, ~(tcflag_t)UINT16_MAX);
	modes->c_cflag = blend(given.control, modes->c_cflag, ~(tcflag_t)UINT16_MAX);
	modes->c_lflag = blend(given.local, modes->c_lflag, ~(tcflag_t)UINT16_MAX);
	memcpy(modes->c_cc, given.characters, sizeof given.characters);
	return 0;
}

static long get_modes(struct tty *tty, struct iobuf *memory, size_t layout)
{
	struct termios2 modes;
	TRY(tty->driver->get_modes(tty, &modes));
	if (layout != SHORT_LAYOUT)
		return ioctl_put(memory, &modes, layout);
	struct short_modes brief = { (uint16_t)modes.c_iflag, (uint16_t)modes.c_oflag,
				     (uint16_t)modes.c_cflag, (uint16_t)modes.c_lflag,
				     modes.c_line };
	memcpy(brief.characters, modes.c_cc, sizeof brief.characters);
	return ioctl_put(memory, &brief, sizeof brief);
}

// Output is processed as it is written, so there is never any to wait for.
static long set_modes(struct tty *tty, struct iobuf *memory, size_t layout, bool flush_input)
{
	TRY(job_check(tty, SIGTTOU));
	struct termios2 old;
	TRY(tty->driver->get_modes(tty, &old));
	struct termios2 modes = old;
	TRY(layout == SHORT_LAYOUT ? fetch_short_modes(memory, &modes)
				   : ioctl_get(memory, &modes, layout));
	keep_locked_modes(tty, &modes, &old);
	tcflag_t input_code = modes.c_cflag >> IBSHIFT & CBAUD;
	modes.c_ospeed = speed_of(modes.c_cflag & CBAUD, modes.c_ospeed);
	modes.c_ispeed = input_code ? speed_of(input_code, modes.c_ispeed) : modes.c_ospeed;
	return tty->driver->set_modes(tty, &modes, flush_input);
}

static long soft_carrier(struct tty *tty, unsigned request, struct iobuf *memory)
{
	struct termios2 modes;
	TRY(tty->driver->get_modes(tty, &modes));
	int on = (modes.c_cflag & CLOCAL) != 0;
	if (request == TIOCGSOFTCAR)
		return ioctl_put(memory, &on, sizeof on);
	TRY(ioctl_get(memory, &on, sizeof on));
	modes.c_cflag = blend(on ? CLOCAL : 0, modes.c_cflag, ~(tcflag_t)CLOCAL);
	return tty->driver->set_modes(tty, &modes, false);
}

static long set_size_locked(struct tty *tty, struct iobuf *memory)
{
	struct winsize size;
	TRY(ioctl_get(memory, &size, sizeof size));
	if (memcmp(&size, &tty->size, sizeof size) != 0)
		job_signal(tty, SIGWINCH);
	tty->size = size;
	return 0;
}

static long lock_modes_locked(struct tty *tty, struct iobuf *memory)
{
	const struct cred *cred = task_current()->cred;
	if (!cred_capable(cred, CAP_SYS_ADMIN) && !cred_capable(cred, CAP_CHECKPOINT_RESTORE))
		return -EPERM;
	struct termios locked;
	TRY(ioctl_get(memory, &locked, sizeof locked));
	tty->locked_modes = locked;
	return 0;
}

static long put_int(struct iobuf *memory, int value)
{
	return ioctl_put(memory, &value, sizeof value);
}

static long state_ioctl(struct tty *tty, unsigned request, struct iobuf *memory)
{
	if ((request == TIOCGWINSZ || request == TIOCSWINSZ) && tty->driver->refresh_size)
		tty->driver->refresh_size(tty);
	GUARD(&tty->lock);
	switch (request) {
	case TIOCGWINSZ:
		return ioctl_put(memory, &tty->size, sizeof tty->size);
	case TIOCSWINSZ:
		return set_size_locked(tty, memory);
	case TIOCGLCKTRMIOS:
		return ioctl_put(memory, &tty->locked_modes, sizeof tty->locked_modes);
	case TIOCSLCKTRMIOS:
		return lock_modes_locked(tty, memory);
	case TIOCEXCL:
	case TIOCNXCL:
		tty->exclusive = request == TIOCEXCL;
		return 0;
	case TIOCGEXCL:
		return put_int(memory, tty->exclusive);
	default:
		return -ENOTTY;
	}
}

static long set_discipline(struct tty *tty, struct iobuf *memory)
{
	TRY(job_check(tty, SIGTTOU));
	int discipline;
	TRY(ioctl_get(memory, &discipline, sizeof discipline));
	return discipline == N_TTY ? 0 : -EINVAL;
}

long tty_settings_ioctl(struct tty *tty, unsigned request, struct iobuf *memory)
{
	switch (request) {
	case TCGETA:
		return get_modes(tty, memory, SHORT_LAYOUT);
	case TCGETS:
		return get_modes(tty, memory, sizeof(struct termios));
	case TCGETS2:
		return get_modes(tty, memory, sizeof(struct termios2));
	case TCSETA:
	case TCSETAW:
	case TCSETAF:
		return set_modes(tty, memory, SHORT_LAYOUT, request == TCSETAF);
	case TCSETS:
	case TCSETSW:
	case TCSETSF:
		return set_modes(tty, memory, sizeof(struct termios), request == TCSETSF);
	case TCSETS2:
	case TCSETSW2:
	case TCSETSF2:
		return set_modes(tty, memory, sizeof(struct termios2), request == TCSETSF2);
	case TIOCGSOFTCAR:
	case TIOCSSOFTCAR:
		return soft_carrier(tty, request, memory);
	case TCSBRK: // also tcdrain
	case TCSBRKP:
	case TIOCSBRK:
	case TIOCCBRK:
		return job_check(tty, SIGTTOU);
	case TIOCOUTQ:
		return put_int(memory, 0);
	case TIOCGETD:
		return put_int(memory, N_TTY);
	case TIOCSETD:
		return set_discipline(tty, memory);
	case TIOCGDEV:
		return put_int(memory, (int)tty->node->attr.rdev);
	case TIOCCONS:
		return -EPERM;
	default:
		return state_ioctl(tty, request, memory);
	}
}
