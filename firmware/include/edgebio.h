/*
 * A client for `edgebio serve`. C99 and POSIX, with no other dependency.
 *
 * Nothing here allocates, raises a signal, aborts, prints or keeps global state. A client is for
 * one thread at a time. Open the door on `result.accepted` and on nothing else: every call zeroes
 * the result first, and a zeroed result denies.
 */
#ifndef EDGEBIO_H
#define EDGEBIO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EDGEBIO_PROTOCOL_VERSION 1
#define EDGEBIO_MAX_FRAMES 32
#define EDGEBIO_MAX_FRAME_BYTES (16ul << 20)
#define EDGEBIO_MAX_REQUEST_BYTES (128ul << 20)
#define EDGEBIO_MAX_NAME_BYTES 800
#define EDGEBIO_MAX_DETAIL_BYTES 255
#define EDGEBIO_MAX_RAW_BYTES 10
#define EDGEBIO_STALE_MS 2000 /* a match that has waited this long unread opens nothing */

typedef enum edgebio_status {
    EDGEBIO_DENIED = 0, /* no answer: what a zeroed result holds */

    /* The service denied the attempt. */
    EDGEBIO_NO_MATCH = 1,
    EDGEBIO_NOT_ENROLLED = 2,
    EDGEBIO_LOCKED_OUT = 3,
    EDGEBIO_NOT_LIVE = 4,
    EDGEBIO_NO_FACE = 5,
    EDGEBIO_SEVERAL_FACES = 6,
    EDGEBIO_TOO_SMALL = 7,
    EDGEBIO_TOO_DARK = 8,
    EDGEBIO_BLURRED = 9,
    EDGEBIO_UNREADABLE = 10,
    EDGEBIO_GALLERY_TOO_LARGE = 11,
    EDGEBIO_GALLERY_FAULT = 12,
    EDGEBIO_MODEL_FAULT = 13,
    EDGEBIO_NO_CAMERA = 14,
    EDGEBIO_PANEL_FAULT = 15,
    EDGEBIO_NO_COLOUR = 16,
    EDGEBIO_TOO_CLOSE = 17,
    EDGEBIO_CANCELLED = 18,
    EDGEBIO_NOT_UPRIGHT = 19,
    EDGEBIO_TURNED_AWAY = 20,
    EDGEBIO_TOO_BRIGHT = 21,
    EDGEBIO_COVERED = 22,
    EDGEBIO_POOR_QUALITY = 23,

    /* The service turned the request down; `detail` says why. */
    EDGEBIO_BAD_REQUEST = 32,
    EDGEBIO_FORBIDDEN = 33,
    EDGEBIO_REFUSED = 34,

    EDGEBIO_DONE = 64,   /* the call did what was asked */
    EDGEBIO_MATCH = 165, /* accepted */

    /* The call failed on this side. The next one connects afresh. */
    EDGEBIO_BAD_ARGUMENT = 256,
    EDGEBIO_NO_SERVICE = 257, /* `detail` is empty; see errno */
    EDGEBIO_TIMEOUT = 258,
    EDGEBIO_BAD_REPLY = 259,

    EDGEBIO_PENDING = 260 /* nothing has arrived yet: poll the descriptor */
} edgebio_status;

/* The value is the bytes in a pixel. For NV12 or I420, pass the luma plane as grey. */
typedef enum edgebio_format { EDGEBIO_GREY = 1, EDGEBIO_BGR = 3, EDGEBIO_BGRX = 4 } edgebio_format;

/* Options of edgebio_enroll. */
enum { EDGEBIO_REPLACE = 2, EDGEBIO_ALLOW_LOOKALIKE = 4 };

/* Holds any 26-bit or 34-bit card. */
typedef struct edgebio_card {
    uint16_t facility;
    uint16_t number;
} edgebio_card;

/* Holds any card: a facility code and a number, or else a raw identifier. The other part is zero. */
typedef struct edgebio_wide_card {
    uint32_t facility; /* up to 22 bits */
    uint32_t number;   /* up to 23 bits */
    uint8_t raw_size;
    uint8_t raw[EDGEBIO_MAX_RAW_BYTES];
} edgebio_wide_card;

typedef struct edgebio_frame {
    const uint8_t *pixels;
    uint16_t width;
    uint16_t height;
    size_t stride; /* bytes from one row to the next, or 0 if the rows are packed */
    edgebio_format format;
    bool has_eyes; /* false lets the service find the face */
    float eyes[4]; /* left x, left y, right x, right y, in pixels; left as seen in the image */
} edgebio_frame;

typedef struct edgebio_result {
    bool accepted;
    edgebio_status status;
    float score; /* only when accepted */
    bool has_card; /* false for a card that `card` cannot hold; see `wide_card` */
    edgebio_card card;
    char name[EDGEBIO_MAX_NAME_BYTES + 1];     /* UTF-8; who was accepted or enrolled */
    char detail[EDGEBIO_MAX_DETAIL_BYTES + 1]; /* UTF-8; for a log, not for a visitor */
    bool has_wide_card;                        /* true for every card */
    edgebio_wide_card wide_card;
} edgebio_result;

typedef enum edgebio_event_kind {
    EDGEBIO_NO_EVENT = 0,
    EDGEBIO_FACE = 1,    /* for each frame with a face, and once when the face has gone */
    EDGEBIO_HINT = 2,    /* when the advice changes */
    EDGEBIO_DECISION = 3 /* for every attempt, whoever asked for it */
} edgebio_event_kind;

typedef enum edgebio_hint {
    EDGEBIO_NO_HINT = 0,
    EDGEBIO_CLOSER = 1,
    EDGEBIO_MORE_LIGHT = 2,
    EDGEBIO_HOLD_STILL = 3,
    EDGEBIO_UNCOVER = 4,
    EDGEBIO_STEP_BACK = 5,
    EDGEBIO_ONE_AT_A_TIME = 6,
    EDGEBIO_HEAD_UPRIGHT = 7,
    EDGEBIO_FACE_THE_CAMERA = 8,
    EDGEBIO_LESS_LIGHT = 9
} edgebio_hint;

typedef struct edgebio_event {
    edgebio_event_kind kind; /* skip a kind that you do not know */
    uint64_t time_ms;        /* when it was sent, on CLOCK_MONOTONIC */
    struct {
        uint16_t left, top, width, height; /* in pixels; the width is 0 if the face has gone */
        uint16_t frame_width, frame_height;
    } face;
    edgebio_hint hint;
    bool watched;            /* the decision came from --watch, and not from a request */
    edgebio_result decision; /* zeroed for other kinds; its score is always 0 */
} edgebio_event;

typedef enum edgebio_camera_state {
    EDGEBIO_CAMERA_NONE = 0, /* the service has no --camera */
    EDGEBIO_CAMERA_WORKING = 1,
    EDGEBIO_CAMERA_NO_FRAMES = 2,
    EDGEBIO_CAMERA_FROZEN = 3
} edgebio_camera_state;

typedef enum edgebio_panel_state {
    EDGEBIO_PANEL_NONE = 0, /* the service has no --osdp */
    EDGEBIO_PANEL_ONLINE = 1,
    EDGEBIO_PANEL_OFFLINE = 2
} edgebio_panel_state;

typedef struct edgebio_health {
    bool ready;            /* the service could admit someone now */
    edgebio_status status; /* EDGEBIO_DONE, or why not */
    edgebio_camera_state camera;
    edgebio_panel_state panel;
    bool face_only, watching, liveness;
    uint32_t people;
    uint32_t capacity;  /* the most people among whom identify holds its false-positive rate */
    uint32_t decisions; /* how many recent ones the two times cover */
    float median_ms, slowest_ms;
    char model[13]; /* the start of its id */
    char reader[EDGEBIO_MAX_NAME_BYTES + 1];
    char detail[EDGEBIO_MAX_DETAIL_BYTES + 1];
} edgebio_health;

/* The caller provides the memory, and leaves the fields alone. */
typedef struct edgebio_client {
    bool connected;
    int socket;
    int timeout_ms;
    uint32_t request;
    char path[108];
    uint8_t operation; /* whose answer is awaited, or 0 */
    bool has_claim;
    edgebio_wide_card claim;
    int64_t deadline;
    size_t received;
    uint8_t inbox[128 + EDGEBIO_MAX_NAME_BYTES + EDGEBIO_MAX_DETAIL_BYTES];
} edgebio_client;

/*
 * Connect. `timeout_ms` bounds this call and each later one as a whole. After EDGEBIO_NO_SERVICE
 * or EDGEBIO_TIMEOUT the client is still usable, so firmware may start before the service does.
 */
edgebio_status edgebio_open(edgebio_client *client, const char *path, int timeout_ms);

/* Safe on a client that is zeroed, closed or NULL. */
void edgebio_close(edgebio_client *client);

/* EDGEBIO_DONE unless something is broken, such as the camera. An empty gallery is not. */
edgebio_status edgebio_ping(edgebio_client *client, edgebio_result *result);

/* EDGEBIO_DONE only if the service could admit someone now. */
edgebio_status edgebio_get_health(edgebio_client *client, edgebio_health *health);

/*
 * One attempt: is this the holder of `card`? The frames are one clip, in order. With a count of
 * zero the service uses its own camera, which takes up to three seconds.
 */
edgebio_status edgebio_verify(edgebio_client *client, edgebio_card card,
                              const edgebio_frame *frames, size_t count, edgebio_result *result);
edgebio_status edgebio_verify_wide(edgebio_client *client, const edgebio_wide_card *card,
                                   const edgebio_frame *frames, size_t count,
                                   edgebio_result *result);

/* One attempt with no card. The service must run with --face-only. */
edgebio_status edgebio_identify(edgebio_client *client, const edgebio_frame *frames, size_t count,
                                edgebio_result *result);

/* Enrol from stills, or from the camera. `card` may be NULL. Needs an administrator's user id. */
edgebio_status edgebio_enroll(edgebio_client *client, const char *name, const edgebio_card *card,
                              unsigned options, const edgebio_frame *frames, size_t count,
                              edgebio_result *result);
edgebio_status edgebio_enroll_wide(edgebio_client *client, const char *name,
                                   const edgebio_wide_card *card, unsigned options,
                                   const edgebio_frame *frames, size_t count,
                                   edgebio_result *result);

/* Erase a person. Needs an administrator's user id. */
edgebio_status edgebio_remove(edgebio_client *client, const char *name, edgebio_result *result);

/*
 * For a poll loop. A client does one thing at a time, and a new request cancels what it was doing,
 * so keep one client for events and another for attempts.
 */

/*
 * Start an attempt at the service's camera and give EDGEBIO_PENDING, without waiting for the
 * answer. With a NULL card it identifies.
 */
edgebio_status edgebio_start(edgebio_client *client, const edgebio_wide_card *card);

/* The answer to edgebio_start, or EDGEBIO_PENDING until the client's timeout. Never waits. */
edgebio_status edgebio_finish(edgebio_client *client, edgebio_result *result);

/* EDGEBIO_DONE once events are on their way. */
edgebio_status edgebio_subscribe(edgebio_client *client);

/*
 * EDGEBIO_DONE with the next event, or EDGEBIO_PENDING. Never waits. Any other status has ended the
 * subscription. Open the door on `event.decision.accepted` and on nothing else.
 */
edgebio_status edgebio_next_event(edgebio_client *client, edgebio_event *event);

/* The descriptor to poll for POLLIN, or -1 if nothing is awaited. Ask again before each poll. */
int edgebio_fd(const edgebio_client *client);

/* End the attempt or the subscription. An attempt that is not yet decided opens nothing. */
void edgebio_cancel(edgebio_client *client);

/* A few words, such as "no match" or "hold still". Never NULL. */
const char *edgebio_status_name(edgebio_status status);
const char *edgebio_hint_name(edgebio_hint hint);

#ifdef __cplusplus
}
#endif

#endif
