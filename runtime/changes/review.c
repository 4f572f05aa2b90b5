#include "runtime/changes/review.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/changes/show.h"

// A guest that had the terminal may have left it hiding text. This ends any unfinished sequence,
// and resets the modes, the character sets, wrapping and the colours.
#define TERMINAL_RESET                              \
	"\030\033\\\033[!p\033[m\033(B\017\033[?7h" \
	"\033]104\033\\\033]110\033\\\033]111\033\\"

static long open_terminal(void)
{
	return log_failure(HOST(open("/dev/tty", O_RDWR | O_CLOEXEC)),
			   "--review needs a terminal to ask on");
}

long review_check_terminal(void)
{
	return HOST(close((int)TRY(open_terminal())));
}

static bool await_answer(int terminal, hostfd signals)
{
	for (;;) {
		struct pollfd watched[] = { { terminal, POLLIN }, { signals.raw, POLLIN } };
		struct signalfd_siginfo info;
		if (poll(watched, ARRAY_SIZE(watched), -1) > 0 && watched[0].revents)
			return true;
		if (watched[1].revents && read(signals.raw, &info, sizeof info) > 0 &&
		    (info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM ||
		     info.ssi_signo == SIGHUP || info.ssi_signo == SIGQUIT))
			return false;
	}
}

long review_ask(const struct changeset *set, hostfd signals)
{
	int fd = (int)TRY(open_terminal());
	FILE *terminal = fdopen(fd, "w"); // lasts as long as the command
	if (!terminal)
		return log_failure(-errno, "--review");
	fputs(TERMINAL_RESET "\n", terminal);
	TRY(changeset_show(set, SHOW_READABLE, terminal));
	fputc('\n', terminal);
	TRY(changeset_show(set, SHOW_STAT, terminal));
	changeset_warn(set);
	// The answer must not be one that was typed ahead, or that a guest made the terminal send.
	tcdrain(fd);
	tcflush(fd, TCIFLUSH);
	for (;;) {
		dprintf(fd, "Apply these changes%s? [y/n] ",
			set->conflicts ? ", and lose the host's that are in conflict" : "");
		char answer[64] = "";
		if (!await_answer(fd, signals) || read(fd, answer, sizeof answer - 1) <= 0) {
			dprintf(fd, "\n");
			log_error("--review had no answer");
			return -ECANCELED;
		}
		answer[strcspn(answer, "\r\n")] = '\0';
		if (!strcasecmp(answer, "y") || !strcasecmp(answer, "yes"))
			return true;
		if (!strcasecmp(answer, "n") || !strcasecmp(answer, "no"))
			return false;
	}
}
