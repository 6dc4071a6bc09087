/* Receives Kerbsight's scenes over a UART or CAN, and says how fast the vehicle may go.
 * C99 with no heap and no floating point. The wire format is in docs/frame.md.
 *
 * Lengths are from the body origin, with x forward and y left. `now_ms` is any millisecond counter,
 * and may wrap. Call everything from one context, not from an interrupt as well.
 */
#ifndef KERBSIGHT_H
#define KERBSIGHT_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KERBSIGHT_VERSION 1
#define KERBSIGHT_SECTORS 72 /* of 5 degrees, counter-clockwise */
#define KERBSIGHT_AHEAD 36
#define KERBSIGHT_OBJECTS 4
#define KERBSIGHT_NOT_KNOWN INT16_MIN
#define KERBSIGHT_SCENE_BYTES 232
#define KERBSIGHT_MOTION_BYTES 13
#define KERBSIGHT_CAN_BASE_ID 0x500
#define KERBSIGHT_CAN_MOTION 37 /* the uplink's id, less the base id */
#define KERBSIGHT_CAN_LIMIT 38  /* the last id that an acceptance filter must pass, less the base id */

enum kerbsight_health {
    KERBSIGHT_STOP = 1,
    KERBSIGHT_STARTING = 2,
    KERBSIGHT_EXPIRED = 4,
    KERBSIGHT_EXITING = 8,
    KERBSIGHT_CAMERA_FAULT = 16,
    KERBSIGHT_NO_GROUND = 32,
    KERBSIGHT_NO_ATTITUDE = 64,
    KERBSIGHT_MODEL_FAULT = 128 /* objects may be missing; the sectors stand */
};

/* Why the sender's speed limit is under the vehicle's top speed. A later release may add to the end. */
enum kerbsight_reason {
    KERBSIGHT_REASON_NONE = 1,
    KERBSIGHT_REASON_OTHER,
    KERBSIGHT_REASON_OBSTACLE,
    KERBSIGHT_REASON_KERB,
    KERBSIGHT_REASON_DROP,
    KERBSIGHT_REASON_OUT_OF_VIEW,
    KERBSIGHT_REASON_UNMEASURED,
    KERBSIGHT_REASON_DETECTION,
    KERBSIGHT_REASON_NEVER_SEEN,
    KERBSIGHT_REASON_STARTING,
    KERBSIGHT_REASON_EXPIRED,
    KERBSIGHT_REASON_EXITING,
    KERBSIGHT_REASON_NEEDS_RESTART,
    KERBSIGHT_REASON_DISCONNECTED,
    KERBSIGHT_REASON_WRONG_MODE,
    KERBSIGHT_REASON_SKEW,
    KERBSIGHT_REASON_ENDED,
    KERBSIGHT_REASON_LATE,
    KERBSIGHT_REASON_STALLED,
    KERBSIGHT_REASON_BLACK,
    KERBSIGHT_REASON_BLOWN_OUT,
    KERBSIGHT_REASON_COVERED,
    KERBSIGHT_REASON_FROZEN,
    KERBSIGHT_REASON_NO_DEPTH,
    KERBSIGHT_REASON_IDENTICAL,
    KERBSIGHT_REASON_SWAPPED,
    KERBSIGHT_REASON_RECTIFIED_TWICE,
    KERBSIGHT_REASON_MISALIGNED,
    KERBSIGHT_REASON_STEREO_FAILED,
    KERBSIGHT_REASON_NO_GROUND,
    KERBSIGHT_REASON_NO_ATTITUDE,
    KERBSIGHT_REASON_PARTLY_COVERED,
    KERBSIGHT_REASON_NEGATIVE_DISPARITY,
    KERBSIGHT_REASON_WRONG_MOUNT
};

enum kerbsight_state { KERBSIGHT_UNKNOWN, KERBSIGHT_CLEAR, KERBSIGHT_OBSTACLE };

enum kerbsight_kind {
    KERBSIGHT_OTHER = 1,
    KERBSIGHT_PERSON,
    KERBSIGHT_CYCLE,
    KERBSIGHT_VEHICLE,
    KERBSIGHT_ANIMAL
};

enum kerbsight_basis {
    KERBSIGHT_MASK_AND_DEPTH = 1,
    KERBSIGHT_DEPTH,      /* kerbs and obstacles alone: a flush lawn or road is no edge */
    KERBSIGHT_FLAT_GROUND /* one camera: nothing is measured, and no obstacle is seen but by the mask */
};

typedef struct {
    uint8_t state; /* a kerbsight_state */
    bool in_view;
    uint16_t distance_cm; /* in view, the way is free this far and no further; out of view, to the obstacle */
} kerbsight_sector;

typedef struct {
    int16_t x_cm, y_cm, height_mm;
} kerbsight_step;

typedef struct {
    int16_t free_cm;           /* straight ahead, at the vehicle's width */
    int16_t left_cm, right_cm; /* to each edge, or KERBSIGHT_NOT_KNOWN */
    int16_t heading_mrad;      /* the vehicle is turned this far left of the corridor, or KERBSIGHT_NOT_KNOWN */
    uint16_t basis;            /* a kerbsight_basis */
} kerbsight_corridor;

typedef struct {
    int16_t x_cm, y_cm;
    uint16_t collision_ms; /* until it meets the vehicle; 0xFFFF if never, or not known */
    uint16_t track;        /* 0xFFFF if not tracked */
    uint8_t kind;          /* a kerbsight_kind */
    uint8_t score;         /* 255 is sure */
    int8_t vx, vy;         /* relative to the vehicle, in steps of 0.2 m/s; INT8_MIN if not known */
} kerbsight_object;

typedef struct {
    uint16_t speed_mmps; /* ahead, for the vehicle in robot.yaml; 0 is a stop */
    uint16_t behind_cm;  /* from the rear bumper: ground that it sees, or has just driven on */
    uint8_t reason;      /* a kerbsight_reason */
    uint8_t sequence;    /* of the scene that it belongs to */
} kerbsight_limit;

typedef struct {
    uint16_t front_mm;      /* from the body origin to the bumper */
    uint16_t half_width_mm; /* with the room that you want at each side */
    uint16_t margin_mm;     /* to leave in front of the bumper */
    uint16_t brake_mmps2;   /* what the brakes reach on the worst ground */
    uint16_t reaction_ms;   /* the link's delay, one frame period and the brakes' own delay */
} kerbsight_vehicle;

/* All zeros is a receiver that says stop, so a static one needs no set-up. Its fields are private.
 * The small ones come first, where an AVR reaches them in one instruction. */
typedef struct {
    uint32_t crc, sent_ms, heard_ms, offset_ms, fed_ms;
    uint16_t session, sequence, life_ms, late_ms;
    kerbsight_limit limit;
    uint8_t length, block, awaited[5];
    bool in_frame, in_step, moving;
    uint8_t incoming[KERBSIGHT_SCENE_BYTES], scene[KERBSIGHT_SCENE_BYTES];
} kerbsight;

/* Give it each byte from the UART. True when the byte completes a new scene or a stop. */
bool kerbsight_feed(kerbsight *self, uint8_t byte, uint32_t now_ms);

/* Or each 8-byte CAN frame. `id` is the frame's own. */
bool kerbsight_feed_can(kerbsight *self, uint16_t base_id, uint16_t id, const uint8_t data[8], uint32_t now_ms);

/* The watchdog. False before the first scene, after a stop, and once the last scene has run out.
 * Each reader below asks it too, and then gives "unknown". */
bool kerbsight_ok(kerbsight *self, uint32_t now_ms);

/* The fastest forward speed from which the vehicle stops at its margin; 0 means brake.
 * It is the lower of the sender's limit and what the sectors leave room for with `vehicle`.
 * Once it has given 0, it waits for 25 cm of new room, so that noise does not inch the vehicle forward. */
uint16_t kerbsight_speed_limit_mmps(kerbsight *self, const kerbsight_vehicle *vehicle, uint32_t now_ms);

/* The sender's own limit, and its reason. Once the watchdog has run out, that is a stop for being expired.
 * False if the sender gives no limit, as release 0.1.0 does not. */
bool kerbsight_get_limit(kerbsight *self, kerbsight_limit *limit, uint32_t now_ms);

/* How far the bumper can go straight ahead. */
uint16_t kerbsight_free_mm(kerbsight *self, const kerbsight_vehicle *vehicle, uint32_t now_ms);

/* The way covered during `delay_ms` and then under the brakes. */
uint32_t kerbsight_stopping_mm(uint16_t speed_mmps, uint16_t brake_mmps2, uint16_t delay_ms);

/* The last frame's kerbsight_health bits, with STOP and EXPIRED added by the watchdog. */
uint16_t kerbsight_get_health(kerbsight *self, uint32_t now_ms);

/* Since the capture. 0xFFFF if there is no scene. */
uint16_t kerbsight_age_ms(kerbsight *self, uint32_t now_ms);

kerbsight_sector kerbsight_get_sector(kerbsight *self, uint8_t index, uint32_t now_ms);

/* False if there is none, or it is not known. Objects come nearest first. */
bool kerbsight_get_kerb(kerbsight *self, kerbsight_step *kerb, uint32_t now_ms);
bool kerbsight_get_drop(kerbsight *self, kerbsight_step *drop, uint32_t now_ms);
bool kerbsight_get_object(kerbsight *self, uint8_t index, kerbsight_object *object, uint32_t now_ms);

/* False if there is none. A single camera measures no sector, so its KERBSIGHT_FLAT_GROUND corridor comes
 * while kerbsight_ok is false. It too runs out with the watchdog. */
bool kerbsight_get_corridor(kerbsight *self, kerbsight_corridor *corridor, uint32_t now_ms);

/* These two are KERBSIGHT_NOT_KNOWN unless both edges are known. The offset is left of the centre line. */
static inline int16_t kerbsight_width_cm(const kerbsight_corridor *way) {
    return way->left_cm < 0 || way->right_cm < 0 ? KERBSIGHT_NOT_KNOWN : (int16_t)(way->left_cm + way->right_cm);
}
static inline int16_t kerbsight_offset_cm(const kerbsight_corridor *way) {
    return way->left_cm < 0 || way->right_cm < 0 ? KERBSIGHT_NOT_KNOWN : (int16_t)((way->right_cm - way->left_cm) / 2);
}

/* The optional uplink, to send 10 to 50 times a second. The yaw rate is counter-clockwise.
 * Give measured values, or KERBSIGHT_NOT_KNOWN: a made-up speed moves the remembered hazards. */
void kerbsight_motion(uint8_t out[KERBSIGHT_MOTION_BYTES], int16_t speed_mmps, int16_t yaw_rate_mradps);
void kerbsight_motion_can(uint8_t out[8], uint16_t base_id, uint8_t counter, int16_t speed_mmps,
                          int16_t yaw_rate_mradps);

/* Asks the sender to forget the hazards that it holds out of view. Send it only on an operator's word.
 * On CAN it has the uplink's id, and shares its counter. */
void kerbsight_release(uint8_t out[KERBSIGHT_MOTION_BYTES]);
void kerbsight_release_can(uint8_t out[8], uint16_t base_id, uint8_t counter);

#ifdef __cplusplus
}
#endif
#endif
