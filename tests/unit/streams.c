// Random input for the pipe's ring, the line discipline and the BPF checker, from a fixed seed.
#include <stdlib.h>
#include <string.h>

#include "base/bpf.h"
#include "fs/pipe/pipe.h"
#include "fs/pipe/ring.h"
#include "sentry/tty/discipline.h"
#include "tests/support/cmocka.h"

static uint8_t bytes[100000];

static size_t below(size_t limit)
{
	return (size_t)random() % limit;
}

// Small sizes are as likely as large ones.
static size_t any_size(void)
{
	return 1 + below(sizeof bytes >> below(16));
}

static void a_ring_gives_back_what_it_took(void **state)
{
	struct account account = { .limit = 1 << 20 };
	struct pipe_ring ring = { .account = &account };
	assert_int_equal(ring_set_page_limit(&ring, 16), 0);
	size_t written = 0;
	size_t read = 0;
	for (int round = 0; round < 5000; round++) {
		struct iobuf buf = iobuf_of(bytes, any_size());
		size_t wanted = buf.left;
		account.fail_after = !below(8);
		if (!below(20))
			IGNORE(ring_set_page_limit(&ring, 1UL << below(6)));
		if (below(2)) {
			for (size_t i = 0; i < wanted; i++)
				bytes[i] = (uint8_t)((written + i) % 251);
			long len = ring_write(&ring, &buf, false, below(2));
			assert_true(len < 0 || wanted > ABI_PAGE || (size_t)len == wanted);
			written += (size_t)MAX(len, 0L);
		} else if (ring.len) {
			size_t len = MIN(wanted, ring.len);
			assert_int_equal(ring_read(&ring, &buf), len);
			for (size_t i = 0; i < len; i++)
				if (bytes[i] != read++ % 251)
					fail_msg("byte %zu is wrong", read - 1);
		}
		assert_int_equal(ring.len, written - read);
		assert_true(ring.len <= ring.page_limit * ABI_PAGE);
	}
	ring_free(&ring);
	assert_int_equal(account.used, 0);
}

static void a_new_pipe_leaks_nothing_on_any_fault(void **state)
{
	OWNED(cred) cred = cred_new(&kernel_account, 1, 1, 0);
	struct account account = { .limit = 1 << 20 };
	long result = -ENOMEM;
	for (long nth = 1; result; nth++) {
		struct file *reader = NULL;
		struct file *writer = NULL;
		account.fail_after = nth;
		result = pipe_new(&account, cred, 0, &reader, &writer);
		assert_int_equal(result, reader ? 0 : -ENOMEM);
		file_putp(&reader);
		file_putp(&writer);
		assert_int_equal(account.used, 0);
	}
}

static void shuffle_modes(struct discipline *d)
{
	struct termios2 modes = { .c_iflag = (tcflag_t)random(),
				  .c_oflag = (tcflag_t)random(),
				  .c_lflag = (tcflag_t)random() | (below(2) ? ICANON : 0) };
	for (size_t i = 0; i < NCCS; i++)
		modes.c_cc[i] = (cc_t)below(40);
	discipline_set_modes(d, &modes);
}

static void act_on(struct discipline *d)
{
	struct iobuf buf = iobuf_of(bytes, any_size());
	switch (below(12)) {
	case 0:
		shuffle_modes(d);
		break;
	case 1:
		IGNORE(discipline_flow(d, (unsigned)below(4)));
		break;
	case 2:
		IGNORE(discipline_write(d, &buf));
		break;
	case 3:
		assert_true(discipline_show(d, &buf) >= 0);
		break;
	case 4:
	case 5:
		if (discipline_can_read(d))
			assert_true(discipline_read(d, &buf) >= 0);
		break;
	default:
		// Keys from `first` up: without the low ones, lines get long.
		for (size_t count = buf.left / 8, first = below(2) * 40;
		     count-- && discipline_can_type(d);)
			discipline_type(d, (uint8_t)(first + below(256 - first)));
	}
}

static void the_discipline_keeps_its_bounds_under_any_modes(void **state)
{
	static struct discipline d;
	for (int round = 0; round < 10000; round++) {
		act_on(&d);
		assert_true(d.typed_at - d.read_at <= INPUT_SIZE);
		assert_true(d.written_at - d.shown_at <= OUTPUT_SIZE);
		assert_true(discipline_showable(&d) <= d.written_at - d.shown_at);
		// A full queue can always be read, so it never jams.
		assert_true(discipline_can_type(&d) || discipline_can_read(&d));
	}
}

// Under ASan, a jump or a load that the checker let through would be caught here.
static void a_checked_program_gives_the_same_verdict_twice(void **state)
{
	enum { LENGTH = 4, WORDS = 16 };
	const uint32_t input[WORDS] = { 1, 0, UINT32_MAX, 32 };
	int accepted = 0;
	for (int round = 0; round < 500000; round++) {
		struct sock_filter code[LENGTH];
		for (int i = 0; i < LENGTH; i++)
			code[i] =
				(struct sock_filter){ (uint16_t)below(0xb0), (uint8_t)below(3),
						      (uint8_t)below(3),
						      below(8) ? (uint32_t)below(70) : UINT32_MAX };
		code[LENGTH - 1].code = BPF_RET | BPF_A;
		if (bpf_check(code, LENGTH, WORDS))
			continue;
		accepted++;
		assert_int_equal(bpf_run(code, input, WORDS), bpf_run(code, input, WORDS));
	}
	assert_in_range(accepted, 500, 50000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_ring_gives_back_what_it_took),
		cmocka_unit_test(a_new_pipe_leaks_nothing_on_any_fault),
		cmocka_unit_test(the_discipline_keeps_its_bounds_under_any_modes),
		cmocka_unit_test(a_checked_program_gives_the_same_verdict_twice),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
