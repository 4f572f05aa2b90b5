#include "sentry/layer/transfer.h"

#include <unistd.h>

#include "base/cursor.h"

enum { HEADER_SIZE = 40 };

struct transfer *transfer_new(hostfd fd)
{
	struct transfer *t = mem_alloc_raw(&kernel_account, sizeof *t);
	if (t) {
		memset(t, 0, offsetof(struct transfer, in));
		t->fd = fd;
	}
	return t;
}

static long flush(struct transfer *t)
{
	for (size_t done = 0; done < t->out_len;) {
		const char *rest = t->out + done;
		size_t len = t->out_len - done;
		done += (size_t)TRY(
			t->write ? t->write(t->fd, rest, len)
				 : HOST(TEMP_FAILURE_RETRY(write(t->fd.raw, rest, len))));
	}
	t->out_len = 0;
	return 0;
}

static long send_bytes(struct transfer *t, const void *data, size_t len)
{
	for (size_t done = 0, step; done < len; done += step) {
		if (t->out_len == sizeof t->out)
			TRY(flush(t));
		step = MIN(len - done, sizeof t->out - t->out_len);
		memcpy(t->out + t->out_len, (const char *)data + done, step);
		t->out_len += step;
	}
	return 0;
}

static long receive_bytes(struct transfer *t, void *out, size_t len)
{
	for (size_t done = 0, step; done < len; done += step) {
		if (t->in_at == t->in_len) {
			long got = t->read ? t->read(t->fd, t->in, sizeof t->in)
					   : HOST(TEMP_FAILURE_RETRY(
						     read(t->fd.raw, t->in, sizeof t->in)));
			if (got <= 0)
				return got == -EAGAIN ? -ETIMEDOUT : got ?: -EPIPE;
			t->in_len = (size_t)got;
			t->in_at = 0;
		}
		step = MIN(len - done, t->in_len - t->in_at);
		memcpy((char *)out + done, t->in + t->in_at, step);
		t->in_at += step;
	}
	return 0;
}

long transfer_put(struct transfer *t, struct item item)
{
	size_t len = strlen(item.path);
	if (len >= ABI_PATH_MAX)
		return -ENAMETOOLONG;
	uint8_t header[HEADER_SIZE];
	struct writer w = writer_of(header, sizeof header);
	TRY(put_le32(&w, item.kind));
	TRY(put_le32(&w, item.flags));
	TRY(put_le32(&w, item.mode));
	TRY(put_le32(&w, (uint32_t)len));
	TRY(put_le64(&w, (uint64_t)item.size));
	TRY(put_le64(&w, (uint64_t)item.ctime));
	TRY(put_le64(&w, item.digest));
	TRY(send_bytes(t, header, sizeof header));
	TRY(send_bytes(t, item.path, len));
	return item.kind == ITEM_END || item.kind == ITEM_FAILED ? flush(t) : 0;
}

long transfer_put_end(struct transfer *t)
{
	return transfer_put(t, (struct item){ ITEM_END, .path = "" });
}

static long put_length(struct transfer *t, long len)
{
	return send_bytes(t, &(uint32_t){ htole32((uint32_t)len) }, sizeof(uint32_t));
}

long transfer_put_piece(struct transfer *t, const void *data, size_t len)
{
	for (size_t done = 0, step; done < len; done += step) {
		step = MIN(len - done, (size_t)TRANSFER_PIECE);
		TRY(put_length(t, (long)step));
		TRY(send_bytes(t, (const char *)data + done, step));
	}
	return 0;
}

long transfer_end_pieces(struct transfer *t, long result)
{
	TRY(put_length(t, result));
	return result;
}

long transfer_put_contents(struct transfer *t, const void *data, size_t len)
{
	return transfer_put_piece(t, data, len) ?: transfer_end_pieces(t, 0);
}

long transfer_take(struct transfer *t, struct item *out)
{
	uint8_t header[HEADER_SIZE];
	TRY(receive_bytes(t, header, sizeof header));
	struct cursor c = cursor_of(header, sizeof header);
	struct item item = { .path = t->path };
	uint32_t len;
	TRY(cur_le32(&c, &item.kind));
	TRY(cur_le32(&c, &item.flags));
	TRY(cur_le32(&c, &item.mode));
	TRY(cur_le32(&c, &len));
	TRY(cur_le64(&c, (uint64_t *)&item.size));
	TRY(cur_le64(&c, (uint64_t *)&item.ctime));
	TRY(cur_le64(&c, &item.digest));
	if (item.kind > ITEM_REQUEST || len >= sizeof t->path || item.size < 0 ||
	    (item.kind == ITEM_FAILED && (!item.mode || item.mode > ERRNO_MAX)))
		return -EBADMSG;
	TRY(receive_bytes(t, t->path, len));
	t->path[len] = '\0';
	if (strlen(t->path) != len)
		return -EBADMSG;
	*out = item;
	return item.kind;
}

long transfer_take_piece(struct transfer *t)
{
	uint32_t stored;
	TRY(receive_bytes(t, &stored, sizeof stored));
	int32_t len = (int32_t)le32toh(stored);
	if (len > TRANSFER_PIECE || len < -ERRNO_MAX)
		return -EBADMSG;
	TRY(receive_bytes(t, t->piece, (size_t)TRY(len)));
	return len;
}

long transfer_take_target(struct transfer *t, char out[ABI_PATH_MAX])
{
	size_t len = (size_t)TRY(transfer_take_piece(t));
	if (!len || len >= ABI_PATH_MAX || memchr(t->piece, '\0', len))
		return -EBADMSG;
	*(char *)mempcpy(out, t->piece, len) = '\0';
	return TRY(transfer_take_piece(t)) ? -EBADMSG : 0;
}

bool item_path_is_plain(const char *path)
{
	for (size_t len; *path; path += len + 1) {
		len = strcspn(path + 1, "/");
		if (*path != '/' || len > ABI_NAME_MAX ||
		    (len <= 2 && strspn(path + 1, ".") >= len))
			return false;
	}
	return true;
}

bool item_path_is_within(const char *path, const char *top)
{
	size_t len = strlen(top);
	return strncmp(path, top, len) == 0 && (path[len] == '/' || !path[len]);
}
