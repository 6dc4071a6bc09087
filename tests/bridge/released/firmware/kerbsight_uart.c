/* COBS frames with a CRC-32, and the test of whether a frame is new. */
#include "kerbsight_layout.h"

#define KIND_SCENE 1
#define KIND_MOTION 2
#define FRAME_BYTES (KERBSIGHT_SCENE_BYTES + 4)
#define CRC_OF_A_WHOLE_FRAME 0x2144DF1CUL
#define DRIFT_SHIFT 6 /* the two clocks may differ by one part in 64 */
#define MAX_CATCH_UP_MS 10

static uint32_t crc32(uint32_t crc, uint8_t byte) {
    crc = ~crc ^ byte;
    for (uint8_t bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320UL : 0);
    return ~crc;
}

/* The smallest difference yet between the two clocks is that of a frame that did not wait on its way.
 * Any other frame is late by its excess. Frames that keep beating the record are a backlog draining. */
static bool take_if_new(kerbsight *self, uint32_t now_ms) {
    const uint8_t *frame = self->incoming;
    const uint16_t session = get16(frame + AT_SESSION), sequence = get16(frame + AT_SEQUENCE);
    const uint32_t sent_ms = get16(frame + AT_SENT) | (uint32_t)get16(frame + AT_SENT + 2) << 16;
    const uint32_t offset_ms = now_ms - sent_ms;
    const int32_t step_ms = (int32_t)(sent_ms - self->sent_ms);
    const bool later = step_ms ? step_ms > 0 : (int16_t)(sequence - self->sequence) > 0;
    /* A computer that has rebooted may have drawn the same session again. */
    const bool stranger =
        !self->in_step || session != self->session || (!later && frame[AT_HEALTH] & KERBSIGHT_STARTING);
    if (!stranger && !later) return false;

    const uint32_t drift_ms = (now_ms - self->heard_ms) >> DRIFT_SHIFT;
    self->sent_ms = sent_ms;
    self->offset_ms += drift_ms;
    self->heard_ms += drift_ms << DRIFT_SHIFT;
    self->sequence = sequence;
    if (stranger) { /* nothing says how old its first frame is */
        self->session = session;
        self->offset_ms = offset_ms;
        self->heard_ms = now_ms;
        self->in_step = true;
        self->life_ms = 0;
        return false;
    }
    const int32_t late_ms = (int32_t)(offset_ms - self->offset_ms);
    if (late_ms < 0) self->offset_ms = offset_ms;
    if (late_ms < -MAX_CATCH_UP_MS && !(frame[AT_HEALTH] & KERBSIGHT_STOP)) return false;
    return kerbsight_take_incoming(self, late_ms < 0 ? 0 : (uint32_t)late_ms, now_ms);
}

static void append(kerbsight *self, uint8_t byte) {
    if (self->length > FRAME_BYTES) return; /* too long already */
    if (self->length < KERBSIGHT_SCENE_BYTES) self->incoming[self->length] = byte;
    self->length++;
    self->crc = crc32(self->crc, byte);
}

bool kerbsight_feed(kerbsight *self, uint8_t byte, uint32_t now_ms) {
    if (byte == 0) {
        const bool whole = self->length == FRAME_BYTES && self->block == 0 && self->crc == CRC_OF_A_WHOLE_FRAME;
        self->crc = self->length = self->block = 0;
        self->in_frame = false;
        return whole && self->incoming[AT_VERSION] == KERBSIGHT_VERSION &&
               self->incoming[AT_KIND] == KIND_SCENE && take_if_new(self, now_ms);
    }
    if (self->block) {
        self->block--;
        append(self, byte);
    } else {
        if (self->in_frame) append(self, 0);
        self->in_frame = true;
        self->block = (uint8_t)(byte - 1);
    }
    return false;
}

void kerbsight_motion(uint8_t out[KERBSIGHT_MOTION_BYTES], int16_t speed_mmps, int16_t yaw_rate_mradps) {
    uint32_t crc = 0;
    out[2] = KERBSIGHT_VERSION;
    out[3] = KIND_MOTION;
    put16(out + 4, (uint16_t)speed_mmps);
    put16(out + 6, (uint16_t)yaw_rate_mradps);
    for (uint8_t at = 2; at < 8; at++) crc = crc32(crc, out[at]);
    put16(out + 8, (uint16_t)crc);
    put16(out + 10, (uint16_t)(crc >> 16));

    uint8_t next_zero = KERBSIGHT_MOTION_BYTES - 1;
    out[0] = out[1] = out[next_zero] = 0;
    for (uint8_t at = next_zero - 1; at > 0; at--) {
        if (out[at] == 0) {
            out[at] = (uint8_t)(next_zero - at);
            next_zero = at;
        }
    }
}
