/* The client side of the protocol in docs/firmware.md. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* SOCK_CLOEXEC and SOCK_NONBLOCK under -std=c99 */
#endif

#include "edgebio.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { PING = 1, VERIFY, IDENTIFY, ENROLL, REMOVE, STATUS, SUBSCRIBE };
enum { HAS_CARD = 1, WIDE = 8, HAS_HEALTH = 16, HAS_EVENT = 32 };
enum { REQUEST_BYTES = 18, FRAME_BYTES = 22, REPLY_BYTES = 22, ROWS_AT_ONCE = 64 };
enum { CARD_BYTES = 19, HEALTH_BYTES = 37, EVENT_BYTES = 23 };

static const uint8_t PREAMBLE[5] = {'E', 'B', 'I', 'O', EDGEBIO_PROTOCOL_VERSION};

typedef struct request {
    uint8_t operation;
    unsigned options;
    const edgebio_wide_card *card;
    const char *name;
    const edgebio_frame *frames;
    size_t count;
} request;

static void put(uint8_t *bytes, uint32_t value, int size)
{
    for (int i = 0; i < size; i++)
        bytes[i] = (uint8_t)(value >> 8 * i);
}

static uint32_t get(const uint8_t *bytes, int size)
{
    uint32_t value = 0;
    for (int i = 0; i < size; i++)
        value |= (uint32_t)bytes[i] << 8 * i;
    return value;
}

static float get_float(const uint8_t *bytes)
{
    uint32_t bits = get(bytes, 4);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static int64_t now_ms(void)
{
    struct timespec now = {0, 0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void disconnect(edgebio_client *client)
{
    int cause = errno;
    if (client->connected)
        close(client->socket);
    client->connected = false;
    client->operation = 0;
    client->received = 0;
    errno = cause;
}

/* After a socket call has failed: wait until it is worth repeating, or say why it is not. */
static edgebio_status await(const edgebio_client *client, short events, int64_t deadline)
{
    struct pollfd wanted = {client->socket, events, 0};
    int64_t left = deadline - now_ms();
    if (errno != EAGAIN && errno != EINTR)
        return EDGEBIO_NO_SERVICE;
    if (left <= 0)
        return EDGEBIO_TIMEOUT;
    return poll(&wanted, 1, (int)left) < 0 && errno != EINTR ? EDGEBIO_NO_SERVICE : EDGEBIO_DONE;
}

static edgebio_status ensure_connected(edgebio_client *client, int64_t deadline)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct pollfd idle = {client->socket, POLLIN, 0};
    /* Between calls the service says nothing, so anything to read means that it has hung up. */
    if (client->connected && !client->operation && poll(&idle, 1, 0) == 0)
        return EDGEBIO_DONE;
    disconnect(client);
    client->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (client->socket < 0)
        return EDGEBIO_NO_SERVICE;
    client->connected = true;
    /* Room for a frame saves waking the service for each piece. The kernel may grant less. */
    setsockopt(client->socket, SOL_SOCKET, SO_SNDBUF, &(int){1 << 20}, sizeof(int));
    memcpy(address.sun_path, client->path, sizeof client->path);
    while (connect(client->socket, (const struct sockaddr *)&address, sizeof address) != 0) {
        /* A full backlog gives EAGAIN, and poll cannot wait for that to pass. */
        bool busy = errno == EAGAIN || errno == EINTR;
        if (!busy || now_ms() >= deadline) {
            disconnect(client);
            return busy ? EDGEBIO_TIMEOUT : EDGEBIO_NO_SERVICE;
        }
        poll(NULL, 0, 1);
    }
    return EDGEBIO_DONE;
}

/* Uses up `parts`. */
static edgebio_status send_all(const edgebio_client *client, struct iovec *parts, size_t count,
                               int64_t deadline)
{
    edgebio_status status = EDGEBIO_DONE;
    while (count && status == EDGEBIO_DONE) {
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
        ssize_t sent = sendmsg(client->socket, &message, MSG_NOSIGNAL);
        if (sent < 0) {
            status = await(client, POLLOUT, deadline);
            continue;
        }
        size_t done = (size_t)sent;
        for (; count && done >= parts->iov_len; parts++, count--)
            done -= parts->iov_len;
        if (count) {
            parts->iov_base = (uint8_t *)parts->iov_base + done;
            parts->iov_len -= done;
        }
    }
    return status;
}

static struct iovec part(const void *bytes, size_t size)
{
    return (struct iovec){(void *)(uintptr_t)bytes, size};
}

static size_t row_bytes(const edgebio_frame *frame)
{
    return (size_t)frame->width * (size_t)frame->format;
}

static edgebio_status send_frame(const edgebio_client *client, const edgebio_frame *frame,
                                 int64_t deadline)
{
    uint8_t head[FRAME_BYTES] = {0};
    struct iovec parts[ROWS_AT_ONCE] = {part(head, sizeof head)};
    size_t row = row_bytes(frame), rows = frame->height, used = 1;
    edgebio_status status = EDGEBIO_DONE;
    put(head, frame->width, 2);
    put(head + 2, frame->height, 2);
    head[4] = (uint8_t)frame->format;
    head[5] = frame->has_eyes;
    for (int i = 0; frame->has_eyes && i < 4; i++) {
        uint32_t bits;
        memcpy(&bits, &frame->eyes[i], sizeof bits);
        put(head + 6 + 4 * i, bits, 4);
    }
    if (frame->stride == 0 || frame->stride == row) {
        row *= rows;
        rows = 1;
    }
    for (size_t y = 0; y < rows && status == EDGEBIO_DONE; y++) {
        parts[used++] = part(frame->pixels + y * frame->stride, row);
        if (used == ROWS_AT_ONCE || y + 1 == rows) {
            status = send_all(client, parts, used, deadline);
            used = 0;
        }
    }
    return status;
}

static edgebio_status send_request(const edgebio_client *client, const request *call,
                                   int64_t deadline)
{
    uint8_t head[REQUEST_BYTES + CARD_BYTES] = {0}, *card = head + REQUEST_BYTES;
    size_t name = call->name ? strlen(call->name) : 0;
    struct iovec parts[2] = {part(head, call->card ? sizeof head : REQUEST_BYTES),
                             part(call->name, name)};
    memcpy(head, PREAMBLE, sizeof PREAMBLE);
    head[5] = call->operation;
    head[6] = (uint8_t)(call->options | WIDE | (call->card ? HAS_CARD : 0));
    head[7] = (uint8_t)call->count;
    put(head + 8, client->request, 4);
    put(head + 16, (uint32_t)name, 2);
    if (call->card) {
        put(card, call->card->facility, 4);
        put(card + 4, call->card->number, 4);
        card[8] = call->card->raw_size;
        memcpy(card + 9, call->card->raw, call->card->raw_size);
    }
    edgebio_status status = send_all(client, parts, name ? 2 : 1, deadline);
    for (size_t i = 0; i < call->count && status == EDGEBIO_DONE; i++)
        status = send_frame(client, &call->frames[i], deadline);
    return status;
}

/* Where the block that `flag` announces starts. Past the last flag comes the name. */
static size_t offset_of(const uint8_t *head, unsigned flag)
{
    unsigned before = head[6] & (flag - 1);
    return (size_t)(REPLY_BYTES + (before & WIDE ? CARD_BYTES : 0) +
                    (before & HAS_HEALTH ? HEALTH_BYTES : 0) + (before & HAS_EVENT ? EVENT_BYTES : 0));
}

/* Without waiting, read as much of one message as has arrived, and never a part of the next. */
static edgebio_status receive(edgebio_client *client)
{
    const uint8_t *head = client->inbox;
    for (;;) {
        size_t size = REPLY_BYTES;
        if (client->received >= REPLY_BYTES) {
            if (memcmp(head, PREAMBLE, sizeof PREAMBLE) != 0 || head[6] >= 2 * HAS_EVENT ||
                get(head + 8, 4) != client->request || get(head + 16, 2) > EDGEBIO_MAX_NAME_BYTES)
                return EDGEBIO_BAD_REPLY;
            size = offset_of(head, 2 * HAS_EVENT) + get(head + 16, 2) + head[7];
        }
        if (client->received == size) {
            client->received = 0;
            return EDGEBIO_DONE;
        }
        ssize_t count = recv(client->socket, client->inbox + client->received,
                             size - client->received, 0);
        if (count == 0)
            errno = ECONNRESET;
        if (count <= 0)
            return errno == EAGAIN || errno == EINTR ? EDGEBIO_PENDING : EDGEBIO_NO_SERVICE;
        client->received += (size_t)count;
    }
}

/* Fill a zeroed result from a whole message, all but `accepted`. */
static bool parse(const uint8_t *head, edgebio_result *result)
{
    const uint8_t *card = head + offset_of(head, WIDE), *name = head + offset_of(head, 2 * HAS_EVENT);
    result->status = (edgebio_status)head[5];
    result->score = get_float(head + 18);
    result->has_card = head[6] & HAS_CARD;
    result->card = (edgebio_card){(uint16_t)get(head + 12, 2), (uint16_t)get(head + 14, 2)};
    result->has_wide_card = head[6] & WIDE;
    if (result->has_wide_card) {
        if (card[8] > EDGEBIO_MAX_RAW_BYTES)
            return false;
        result->wide_card = (edgebio_wide_card){get(card, 4), get(card + 4, 4), card[8], {0}};
        memcpy(result->wide_card.raw, card + 9, card[8]);
    }
    memcpy(result->name, name, get(head + 16, 2));
    memcpy(result->detail, name + get(head + 16, 2), head[7]);
    return true;
}

static bool is_same_card(const edgebio_wide_card *one, const edgebio_wide_card *other)
{
    return one->facility == other->facility && one->number == other->number &&
           one->raw_size == other->raw_size && memcmp(one->raw, other->raw, one->raw_size) == 0;
}

static bool awaits_attempt(const edgebio_client *client)
{
    return client->operation == VERIFY || client->operation == IDENTIFY;
}

/* A match counts only for an attempt, and after a card only for that very card. */
static bool answers(const edgebio_client *client, const edgebio_result *reply)
{
    uint8_t flags = client->inbox[6];
    if (flags & HAS_EVENT || (client->operation == STATUS && !(flags & HAS_HEALTH)))
        return false;
    if (reply->status == EDGEBIO_DONE)
        return !awaits_attempt(client);
    if (reply->status != EDGEBIO_MATCH)
        return true;
    return awaits_attempt(client) &&
           (!client->has_claim ||
            (reply->has_wide_card && is_same_card(&reply->wide_card, &client->claim)));
}

/* End the request in hand. `status` says whether its reply has been received. */
static edgebio_status conclude(edgebio_client *client, edgebio_status status, edgebio_result *result)
{
    if (status == EDGEBIO_DONE && !(parse(client->inbox, result) && answers(client, result)))
        status = EDGEBIO_BAD_REPLY;
    if (status != EDGEBIO_DONE) {
        /* Hanging up keeps a late answer from being taken for the next person's. */
        disconnect(client);
        memset(result, 0, sizeof *result);
        return result->status = status;
    }
    client->operation = 0;
    result->accepted = result->status == EDGEBIO_MATCH;
    return result->status;
}

static bool is_card(const edgebio_wide_card *card)
{
    if (card->raw_size)
        return card->raw_size <= EDGEBIO_MAX_RAW_BYTES && !card->facility && !card->number;
    return !(card->facility >> 22) && !(card->number >> 23);
}

static bool is_valid(const request *call)
{
    bool named = call->operation == ENROLL || call->operation == REMOVE;
    uint64_t total = 0;
    if (named && (!call->name || !call->name[0] ||
                  strnlen(call->name, EDGEBIO_MAX_NAME_BYTES + 1) > EDGEBIO_MAX_NAME_BYTES))
        return false;
    if (call->card ? !is_card(call->card) : call->operation == VERIFY)
        return false;
    if (call->options & ~(unsigned)(EDGEBIO_REPLACE | EDGEBIO_ALLOW_LOOKALIKE))
        return false;
    if (call->count > EDGEBIO_MAX_FRAMES || (call->count && !call->frames))
        return false;
    for (size_t i = 0; i < call->count; i++) {
        const edgebio_frame *frame = &call->frames[i];
        if (frame->format != EDGEBIO_GREY && frame->format != EDGEBIO_BGR &&
            frame->format != EDGEBIO_BGRX)
            return false;
        uint64_t size = (uint64_t)row_bytes(frame) * frame->height;
        if (!frame->pixels || !size || size > EDGEBIO_MAX_FRAME_BYTES ||
            (frame->stride && frame->stride < row_bytes(frame)))
            return false;
        total += size;
    }
    return total <= EDGEBIO_MAX_REQUEST_BYTES;
}

/* Send a request. It is never sent twice: a repeat would be a second attempt at the door. */
static edgebio_status begin(edgebio_client *client, const request *call)
{
    if (!client || client->timeout_ms <= 0 || !is_valid(call))
        return EDGEBIO_BAD_ARGUMENT;
    client->deadline = now_ms() + client->timeout_ms;
    client->request++;
    edgebio_status status = ensure_connected(client, client->deadline);
    if (status == EDGEBIO_DONE)
        status = send_request(client, call, client->deadline);
    if (status != EDGEBIO_DONE) {
        disconnect(client);
        return status;
    }
    client->operation = call->operation;
    client->has_claim = call->card;
    if (call->card)
        client->claim = *call->card;
    return EDGEBIO_PENDING;
}

static edgebio_status perform(edgebio_client *client, request call, edgebio_result *result)
{
    if (!result)
        return EDGEBIO_BAD_ARGUMENT;
    memset(result, 0, sizeof *result);
    edgebio_status status = begin(client, &call);
    if (status != EDGEBIO_PENDING)
        return result->status = status;
    while ((status = receive(client)) == EDGEBIO_PENDING &&
           (status = await(client, POLLIN, client->deadline)) == EDGEBIO_DONE)
        continue;
    return conclude(client, status, result);
}

static edgebio_wide_card widened(edgebio_card card)
{
    return (edgebio_wide_card){.facility = card.facility, .number = card.number};
}

edgebio_status edgebio_open(edgebio_client *client, const char *path, int timeout_ms)
{
    if (!client)
        return EDGEBIO_BAD_ARGUMENT;
    memset(client, 0, sizeof *client);
    if (!path || !path[0] || strlen(path) >= sizeof client->path || timeout_ms <= 0)
        return EDGEBIO_BAD_ARGUMENT;
    memcpy(client->path, path, strlen(path));
    client->timeout_ms = timeout_ms;
    return ensure_connected(client, now_ms() + timeout_ms);
}

void edgebio_close(edgebio_client *client)
{
    if (client) {
        disconnect(client);
        memset(client, 0, sizeof *client);
    }
}

edgebio_status edgebio_ping(edgebio_client *client, edgebio_result *result)
{
    return perform(client, (request){.operation = PING}, result);
}

static void parse_health(const uint8_t *head, const edgebio_result *reply, edgebio_health *health)
{
    const uint8_t *block = head + offset_of(head, HAS_HEALTH);
    health->ready = health->status == EDGEBIO_DONE;
    health->camera = (edgebio_camera_state)block[0];
    health->panel = (edgebio_panel_state)block[1];
    health->face_only = block[2];
    health->watching = block[3];
    health->liveness = block[4];
    health->people = get(block + 5, 4);
    health->capacity = get(block + 9, 4);
    health->decisions = get(block + 13, 4);
    health->median_ms = get_float(block + 17);
    health->slowest_ms = get_float(block + 21);
    memcpy(health->model, block + 25, sizeof health->model - 1);
    memcpy(health->reader, reply->name, sizeof health->reader);
    memcpy(health->detail, reply->detail, sizeof health->detail);
}

edgebio_status edgebio_get_health(edgebio_client *client, edgebio_health *health)
{
    edgebio_result result;
    if (!health)
        return EDGEBIO_BAD_ARGUMENT;
    memset(health, 0, sizeof *health);
    health->status = perform(client, (request){.operation = STATUS}, &result);
    if (health->status < EDGEBIO_BAD_ARGUMENT)
        parse_health(client->inbox, &result, health);
    return health->status;
}

edgebio_status edgebio_verify(edgebio_client *client, edgebio_card card,
                              const edgebio_frame *frames, size_t count, edgebio_result *result)
{
    edgebio_wide_card wide = widened(card);
    return edgebio_verify_wide(client, &wide, frames, count, result);
}

edgebio_status edgebio_verify_wide(edgebio_client *client, const edgebio_wide_card *card,
                                   const edgebio_frame *frames, size_t count,
                                   edgebio_result *result)
{
    return perform(client, (request){VERIFY, 0, card, NULL, frames, count}, result);
}

edgebio_status edgebio_identify(edgebio_client *client, const edgebio_frame *frames, size_t count,
                                edgebio_result *result)
{
    return perform(client, (request){IDENTIFY, 0, NULL, NULL, frames, count}, result);
}

edgebio_status edgebio_enroll(edgebio_client *client, const char *name, const edgebio_card *card,
                              unsigned options, const edgebio_frame *frames, size_t count,
                              edgebio_result *result)
{
    edgebio_wide_card wide = widened(card ? *card : (edgebio_card){0, 0});
    return edgebio_enroll_wide(client, name, card ? &wide : NULL, options, frames, count, result);
}

edgebio_status edgebio_enroll_wide(edgebio_client *client, const char *name,
                                   const edgebio_wide_card *card, unsigned options,
                                   const edgebio_frame *frames, size_t count,
                                   edgebio_result *result)
{
    return perform(client, (request){ENROLL, options, card, name, frames, count}, result);
}

edgebio_status edgebio_remove(edgebio_client *client, const char *name, edgebio_result *result)
{
    return perform(client, (request){.operation = REMOVE, .name = name}, result);
}

edgebio_status edgebio_start(edgebio_client *client, const edgebio_wide_card *card)
{
    return begin(client, &(request){.operation = card ? VERIFY : IDENTIFY, .card = card});
}

edgebio_status edgebio_finish(edgebio_client *client, edgebio_result *result)
{
    if (!result)
        return EDGEBIO_BAD_ARGUMENT;
    memset(result, 0, sizeof *result);
    if (!client || !awaits_attempt(client))
        return result->status = EDGEBIO_BAD_ARGUMENT;
    /* Even an answer that came in time is too old by now to open the door. */
    edgebio_status status = now_ms() > client->deadline ? EDGEBIO_TIMEOUT : receive(client);
    if (status == EDGEBIO_PENDING)
        return result->status = status;
    return conclude(client, status, result);
}

edgebio_status edgebio_subscribe(edgebio_client *client)
{
    edgebio_result result;
    if (perform(client, (request){.operation = SUBSCRIBE}, &result) == EDGEBIO_DONE)
        client->operation = SUBSCRIBE;
    return result.status;
}

/* Fill a zeroed event from a whole message. */
static bool parse_event(const uint8_t *head, edgebio_event *event)
{
    const uint8_t *block = head + offset_of(head, HAS_EVENT);
    edgebio_result *decision = &event->decision;
    if (!(head[6] & HAS_EVENT))
        return false;
    event->kind = (edgebio_event_kind)block[0];
    event->hint = (edgebio_hint)block[1];
    event->watched = block[2];
    event->time_ms = get(block + 3, 4) | (uint64_t)get(block + 7, 4) << 32;
    event->face.left = (uint16_t)get(block + 11, 2);
    event->face.top = (uint16_t)get(block + 13, 2);
    event->face.width = (uint16_t)get(block + 15, 2);
    event->face.height = (uint16_t)get(block + 17, 2);
    event->face.frame_width = (uint16_t)get(block + 19, 2);
    event->face.frame_height = (uint16_t)get(block + 21, 2);
    if (event->kind != EDGEBIO_DECISION)
        return true;
    if (!parse(head, decision))
        return false;
    /* A time in the future wraps round, and so counts as stale too. */
    if (decision->status == EDGEBIO_MATCH && (uint64_t)now_ms() - event->time_ms > EDGEBIO_STALE_MS)
        decision->status = EDGEBIO_TIMEOUT;
    decision->accepted = decision->status == EDGEBIO_MATCH;
    return true;
}

edgebio_status edgebio_next_event(edgebio_client *client, edgebio_event *event)
{
    if (!event)
        return EDGEBIO_BAD_ARGUMENT;
    memset(event, 0, sizeof *event);
    if (!client || client->operation != SUBSCRIBE)
        return EDGEBIO_BAD_ARGUMENT;
    edgebio_status status = receive(client);
    if (status == EDGEBIO_DONE && !parse_event(client->inbox, event))
        status = EDGEBIO_BAD_REPLY;
    if (status != EDGEBIO_DONE && status != EDGEBIO_PENDING) {
        disconnect(client);
        memset(event, 0, sizeof *event);
    }
    return status;
}

int edgebio_fd(const edgebio_client *client)
{
    return client && client->operation ? client->socket : -1;
}

void edgebio_cancel(edgebio_client *client)
{
    if (client && client->operation)
        disconnect(client);
}

const char *edgebio_hint_name(edgebio_hint hint)
{
    switch (hint) {
    case EDGEBIO_NO_HINT: break;
    case EDGEBIO_CLOSER: return "closer";
    case EDGEBIO_MORE_LIGHT: return "more light";
    case EDGEBIO_HOLD_STILL: return "hold still";
    case EDGEBIO_UNCOVER: return "uncover";
    case EDGEBIO_STEP_BACK: return "step back";
    case EDGEBIO_ONE_AT_A_TIME: return "one at a time";
    case EDGEBIO_HEAD_UPRIGHT: return "head upright";
    case EDGEBIO_FACE_THE_CAMERA: return "face the camera";
    case EDGEBIO_LESS_LIGHT: return "less light";
    }
    return "";
}

const char *edgebio_status_name(edgebio_status status)
{
    switch (status) {
    case EDGEBIO_DENIED: break;
    case EDGEBIO_NO_MATCH: return "no match";
    case EDGEBIO_NOT_ENROLLED: return "not enrolled";
    case EDGEBIO_LOCKED_OUT: return "locked out";
    case EDGEBIO_NOT_LIVE: return "not live";
    case EDGEBIO_NO_FACE: return "no face";
    case EDGEBIO_SEVERAL_FACES: return "several faces";
    case EDGEBIO_TOO_SMALL: return "too small";
    case EDGEBIO_TOO_DARK: return "too dark";
    case EDGEBIO_BLURRED: return "blurred";
    case EDGEBIO_UNREADABLE: return "unreadable";
    case EDGEBIO_GALLERY_TOO_LARGE: return "gallery too large";
    case EDGEBIO_GALLERY_FAULT: return "gallery fault";
    case EDGEBIO_MODEL_FAULT: return "model fault";
    case EDGEBIO_NO_CAMERA: return "no camera";
    case EDGEBIO_PANEL_FAULT: return "panel fault";
    case EDGEBIO_NO_COLOUR: return "no colour";
    case EDGEBIO_TOO_CLOSE: return "too close";
    case EDGEBIO_CANCELLED: return "cancelled";
    case EDGEBIO_NOT_UPRIGHT: return "not upright";
    case EDGEBIO_TURNED_AWAY: return "turned away";
    case EDGEBIO_TOO_BRIGHT: return "too bright";
    case EDGEBIO_COVERED: return "covered";
    case EDGEBIO_POOR_QUALITY: return "poor quality";
    case EDGEBIO_BAD_REQUEST: return "bad request";
    case EDGEBIO_FORBIDDEN: return "forbidden";
    case EDGEBIO_REFUSED: return "refused";
    case EDGEBIO_DONE: return "done";
    case EDGEBIO_MATCH: return "match";
    case EDGEBIO_BAD_ARGUMENT: return "bad argument";
    case EDGEBIO_NO_SERVICE: return "no service";
    case EDGEBIO_TIMEOUT: return "timeout";
    case EDGEBIO_BAD_REPLY: return "bad reply";
    case EDGEBIO_PENDING: return "pending";
    }
    return "denied";
}
