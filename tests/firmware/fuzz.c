/* fuzz ROUNDS: damaged replies and events, cut at random, against the client's parsers. */
#include "../../firmware/src/edgebio.c"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

static const edgebio_wide_card CLAIM = {0, 0, 3, {7, 8, 9}};

static size_t below(size_t limit) { return (size_t)rand() % limit; }

/* A well-formed message for this operation, with a few of its bytes then changed. */
static size_t message(uint8_t *bytes, uint8_t operation, uint32_t age_ms)
{
    memset(bytes, 0, 128);
    memcpy(bytes, PREAMBLE, sizeof PREAMBLE);
    bytes[5] = operation == STATUS ? EDGEBIO_DONE : EDGEBIO_MATCH;
    bytes[6] = operation == STATUS ? HAS_HEALTH : operation == VERIFY ? WIDE : WIDE | HAS_EVENT;
    bytes[7] = (uint8_t)below(256);
    put(bytes + 16, (uint32_t)below(EDGEBIO_MAX_NAME_BYTES + 9), 2);
    memcpy(bytes + REPLY_BYTES + 8, "\3\7\10\11", 4);
    uint8_t *event = bytes + REPLY_BYTES + CARD_BYTES;
    uint64_t time = (uint64_t)now_ms() - age_ms;
    event[0] = EDGEBIO_DECISION;
    put(event + 3, (uint32_t)time, 4);
    put(event + 7, (uint32_t)(time >> 32), 4);
    size_t size = offset_of(bytes, 2 * HAS_EVENT) + get(bytes + 16, 2) + bytes[7];
    for (size_t changes = below(4); changes; changes--)
        bytes[below(64)] = (uint8_t)below(256);
    return below(8) ? size : below(1400);
}

/* The steps of edgebio_get_health after its request has gone. */
static edgebio_status ask_health(edgebio_client *client, int service, uint8_t *bytes, size_t size)
{
    edgebio_result result = {0};
    assert(write(service, bytes, size) == (ssize_t)size);
    shutdown(service, SHUT_WR);
    edgebio_status status = conclude(client, receive(client), &result);
    assert(!result.accepted);
    if (status < EDGEBIO_BAD_ARGUMENT) {
        edgebio_health health = {.status = status};
        parse_health(client->inbox, &result, &health);
        assert(strlen(health.model) < sizeof health.model && health.ready == (bytes[5] == EDGEBIO_DONE));
    }
    return status;
}

int main(int argc, char **argv)
{
    static uint8_t bytes[1400];
    unsigned parsed = 0, accepted = 0, refused = 0;
    assert(argc == 2);
    memset(bytes, 'x', sizeof bytes);
    for (int round = atoi(argv[1]); round > 0; round--) {
        int ends[2];
        assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
        uint8_t operation = (uint8_t[]){VERIFY, STATUS, SUBSCRIBE}[round % 3];
        edgebio_client client = {.connected = true, .socket = ends[0], .operation = operation,
                                 .has_claim = true, .claim = CLAIM, .deadline = INT64_MAX};
        edgebio_event event = {0};
        edgebio_result *result = &event.decision;
        size_t size = message(bytes, operation, below(4) ? 0 : 2 * EDGEBIO_STALE_MS), sent = 0;
        edgebio_status status = EDGEBIO_PENDING;
        if (operation == STATUS)
            status = ask_health(&client, ends[1], bytes, size);
        while (status == EDGEBIO_PENDING) {
            assert(!result->accepted);
            size_t piece = sent < size ? 1 + below(size - sent) : 0;
            if (!piece)
                shutdown(ends[1], SHUT_WR);
            else
                sent += (size_t)write(ends[1], bytes + sent, piece);
            status = operation == VERIFY ? edgebio_finish(&client, result)
                                         : edgebio_next_event(&client, &event);
        }
        assert(strlen(result->name) <= EDGEBIO_MAX_NAME_BYTES);
        assert(result->wide_card.raw_size <= EDGEBIO_MAX_RAW_BYTES);
        if (result->accepted && operation == VERIFY)
            assert(bytes[5] == EDGEBIO_MATCH && is_same_card(&result->wide_card, &CLAIM));
        else if (result->accepted)
            assert(bytes[5] == EDGEBIO_MATCH && event.kind == EDGEBIO_DECISION &&
                   (uint64_t)now_ms() - event.time_ms < 2 * EDGEBIO_STALE_MS);
        assert(status < EDGEBIO_BAD_ARGUMENT || edgebio_fd(&client) == -1);
        parsed += status < EDGEBIO_BAD_ARGUMENT;
        refused += status >= EDGEBIO_BAD_ARGUMENT;
        accepted += result->accepted;
        edgebio_close(&client);
        close(ends[1]);
    }
    printf("%u parsed, %u accepted, %u refused\n", parsed, accepted, refused);
    return 0;
}
