// The Internet checksum of RFC 1071.
#include "net/ip/ip.h"

uint64_t checksum_add(uint64_t sum, const void *data, size_t len)
{
	const uint8_t *at = data;
	for (uint64_t word; len >= sizeof word; at += sizeof word, len -= sizeof word) {
		memcpy(&word, at, sizeof word);
		sum += (word >> 32) + (uint32_t)word;
	}
	for (size_t i = 0; i < len; i++)
		sum += (uint64_t)at[i] << (i % 2 * 8);
	return sum;
}

uint16_t checksum_fold(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum >> 16) + (uint16_t)sum;
	return (uint16_t)sum;
}

uint64_t checksum_pseudo_header(const struct packet *packet)
{
	size_t size = ip_size(packet->destination);
	uint64_t sum = (uint64_t)htobe16(packet->protocol) + htobe32((uint32_t)packet_len(packet));
	sum = checksum_add(sum, ip_bytes(&packet->source), size);
	return checksum_add(sum, ip_bytes(&packet->destination), size);
}

uint16_t packet_checksum(const struct packet *packet)
{
	uint64_t sum = packet->protocol == IPPROTO_ICMP ? 0 : checksum_pseudo_header(packet);
	sum = checksum_add(sum, packet->header, packet->header_len);
	return (uint16_t)~checksum_fold(
		checksum_add(sum, packet->payload.data, packet->payload.len));
}
