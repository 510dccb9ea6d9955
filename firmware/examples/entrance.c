/*
 * A display and a relay, driven by the service's events from one poll loop.
 *
 *   entrance SOCKET
 *
 * Standard output stands in for both. Standard input stands in for the card reader and its cancel
 * key: a line is FACILITY:NUMBER, raw:HEX, "cancel" or "status". The program ends with its input.
 */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <edgebio.h>

enum { TIMEOUT_MS = 4000, UNLOCK_MS = 3000, RETRY_MS = 1000, TICK_MS = 100 };

static edgebio_client events, requests;
static int64_t lock_at; /* 0 while the door is locked */

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void set_relay(bool open)
{
    lock_at = open ? now_ms() + UNLOCK_MS : 0;
    printf("relay: %s\n", open ? "open" : "shut");
}

static void on_event(const edgebio_event *event)
{
    if (event->kind == EDGEBIO_FACE && event->face.width)
        printf("face: %ux%u at %u,%u\n", event->face.width, event->face.height, event->face.left,
               event->face.top);
    else if (event->kind == EDGEBIO_FACE)
        puts("face: gone");
    else if (event->kind == EDGEBIO_HINT)
        printf("hint: %s\n", edgebio_hint_name(event->hint));
    else if (event->decision.accepted) { /* the one place that releases the lock */
        printf("display: welcome, %s\n", event->decision.name);
        set_relay(true);
    } else if (event->kind == EDGEBIO_DECISION)
        printf("display: %s\n", edgebio_status_name(event->decision.status));
}

static bool parse_card(const char *text, edgebio_wide_card *card)
{
    unsigned facility, number;
    int end = 0;
    *card = (edgebio_wide_card){0};
    if (strncmp(text, "raw:", 4) == 0) {
        for (text += 4; card->raw_size < EDGEBIO_MAX_RAW_BYTES &&
                        strspn(text, "0123456789abcdefABCDEF") >= 2;
             text += 2)
            sscanf(text, "%2hhx", &card->raw[card->raw_size++]);
        return card->raw_size && !*text;
    }
    if (sscanf(text, "%9u:%9u%n", &facility, &number, &end) != 2)
        return false;
    card->facility = facility;
    card->number = number;
    return !text[end];
}

static void on_line(const char *line)
{
    edgebio_wide_card card;
    edgebio_health health;
    edgebio_status status = EDGEBIO_BAD_ARGUMENT;
    if (strcmp(line, "cancel") == 0) {
        edgebio_cancel(&requests);
    } else if (strcmp(line, "status") == 0) {
        status = edgebio_get_health(&requests, &health);
        printf("status: %s; %u of %u people; camera %d; model %s\n",
               health.ready ? "ready" : edgebio_status_name(status), health.people, health.capacity,
               (int)health.camera, health.model);
    } else if (!parse_card(line, &card) ||
               (status = edgebio_start(&requests, &card)) != EDGEBIO_PENDING) {
        printf("display: %s\n", edgebio_status_name(status));
    }
}

/* False at the end of the input. */
static bool on_input(void)
{
    static char line[64];
    static size_t used;
    char next;
    if (read(STDIN_FILENO, &next, 1) != 1)
        return false;
    if (next == '\n') {
        line[used] = '\0';
        used = 0;
        on_line(line);
    } else if (used < sizeof line - 1) {
        line[used++] = next;
    }
    return true;
}

int main(int argc, char **argv)
{
    edgebio_event event;
    edgebio_result result;
    int64_t retry_at = 0;
    if (argc != 2 || edgebio_open(&events, argv[1], TIMEOUT_MS) == EDGEBIO_BAD_ARGUMENT) {
        fputs("usage: entrance SOCKET\n", stderr);
        return 2;
    }
    edgebio_open(&requests, argv[1], TIMEOUT_MS);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (;;) {
        if (lock_at && now_ms() >= lock_at)
            set_relay(false);
        /* Subscribing can wait for a stuck service, so never while the door is unlocked. */
        if (edgebio_fd(&events) < 0 && !lock_at && now_ms() >= retry_at) {
            bool subscribed = edgebio_subscribe(&events) == EDGEBIO_DONE;
            printf("display: %s\n", subscribed ? "hello" : "out of service");
            retry_at = now_ms() + RETRY_MS;
        }
        struct pollfd ready[] = {{STDIN_FILENO, POLLIN, 0},
                                 {edgebio_fd(&events), POLLIN, 0},
                                 {edgebio_fd(&requests), POLLIN, 0}};
        if (poll(ready, 3, TICK_MS) < 0 && errno != EINTR)
            break;
        while (edgebio_next_event(&events, &event) == EDGEBIO_DONE)
            on_event(&event);
        /* The decision comes as an event, so only a request that got none is shown here. */
        if (edgebio_fd(&requests) >= 0 && edgebio_finish(&requests, &result) != EDGEBIO_PENDING &&
            !result.accepted && result.status >= EDGEBIO_BAD_REQUEST)
            printf("display: %s\n", edgebio_status_name(result.status));
        if (ready[0].revents && !on_input())
            break;
    }
    if (lock_at)
        set_relay(false);
    edgebio_close(&events);
    edgebio_close(&requests);
    return 0;
}
