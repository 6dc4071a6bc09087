/* The messages of kerbsight.dbc: a checksum, a counter and six bytes of the scene in each. */
#include <string.h>

#include "kerbsight_layout.h"

#define MESSAGES KERBSIGHT_CAN_MOTION
#define LAST_BYTES 4 /* of the scene, in the last message */
#define VALID_UNIT_MS 4
#define FORGET_MS 1000

static uint8_t checksum(uint16_t id, const uint8_t data[8]) { /* CRC-8/SAE-J1850 */
    uint8_t bytes[9], crc = 0xFF;
    put16(bytes, id);
    memcpy(bytes + 2, data + 1, 7);
    for (uint8_t at = 0; at < 9; at++) {
        crc ^= bytes[at];
        for (uint8_t bit = 0; bit < 8; bit++) crc = (uint8_t)(crc << 1 ^ (crc & 0x80 ? 0x1D : 0));
    }
    return (uint8_t)~crc;
}

/* Here `length` counts the messages that the scene with the counter `sequence` still lacks, and `awaited` has
 * a bit for each. A controller with several mailboxes may reorder them, but the status has the lowest id and
 * is sent first. */
bool kerbsight_feed_can(kerbsight *self, uint16_t base_id, uint16_t id, const uint8_t data[8], uint32_t now_ms) {
    const uint16_t index = (uint16_t)(id - base_id);
    if (index >= MESSAGES || data[0] != checksum(id, data)) return false;
    if (index == 0) {
        /* After a silence the counter says nothing. A sender that restarts begins with stops. */
        const bool stranger = !self->in_step || now_ms - self->heard_ms > FORGET_MS;
        const bool advanced = !stranger && (int8_t)(data[1] - self->sequence) > 0;
        if (!stranger && !advanced && !(data[3] & KERBSIGHT_STOP)) return false;
        self->sequence = data[1];
        self->in_step = true;
        self->length = advanced && data[2] == KERBSIGHT_VERSION ? MESSAGES - 1 : 0;
        memset(self->awaited, 0xFF, sizeof self->awaited);
        self->heard_ms = now_ms;
        memcpy(self->incoming + AT_HEALTH, data + 3, 2);
        memcpy(self->incoming + AT_AGE, data + 5, 2);
        put16(self->incoming + AT_VALID, (uint16_t)(data[7] * VALID_UNIT_MS));
        if (!(data[3] & KERBSIGHT_STOP)) return false;
        /* A stop with no fault is a single camera's. It counts at once, and its corridor is still to come. */
        if ((data[3] & ~KERBSIGHT_MODEL_FAULT) == KERBSIGHT_STOP && self->length) {
            self->scene[AT_HEALTH] |= KERBSIGHT_STOP;
            return true;
        }
        self->length = self->incoming[AT_BASIS] = 0;
    } else {
        uint8_t *const awaited = self->awaited + (uint8_t)index / 8;
        const uint8_t bit = (uint8_t)(1 << index % 8);
        if (!self->length || data[1] != self->sequence || !(*awaited & bit)) return false;
        *awaited ^= bit;
        memcpy(self->incoming + AT_SECTORS - 6 + 6 * (uint8_t)index, data + 2, index == MESSAGES - 1 ? LAST_BYTES : 6);
        if (--self->length) return false;
    }
    return kerbsight_take_incoming(self, now_ms - self->heard_ms, now_ms);
}

void kerbsight_motion_can(uint8_t out[8], uint16_t base_id, uint8_t counter, int16_t speed_mmps,
                          int16_t yaw_rate_mradps) {
    out[1] = counter;
    put16(out + 2, (uint16_t)speed_mmps);
    put16(out + 4, (uint16_t)yaw_rate_mradps);
    put16(out + 6, 0);
    out[0] = checksum((uint16_t)(base_id + KERBSIGHT_CAN_MOTION), out);
}
