/* The watchdog, and the readers that go through it. */
#include <string.h>

#include "kerbsight_layout.h"

#define MAX_VALID_MS 400 /* the sender is never silent for longer */
#define GRACE_MS 50      /* for the next frame's way down the wire */

bool kerbsight_take_incoming(kerbsight *self, uint32_t late_ms, uint32_t now_ms) {
    const uint16_t valid_ms = get16(self->incoming + AT_VALID);
    const uint16_t life_ms = valid_ms < MAX_VALID_MS ? valid_ms : MAX_VALID_MS;
    if (late_ms >= life_ms) {
        if (!(self->incoming[AT_HEALTH] & KERBSIGHT_STOP)) return false;
        late_ms = life_ms; /* a stop counts however old it is, but its corridor does not */
        self->incoming[AT_BASIS] = 0;
    }
    memcpy(self->scene, self->incoming, KERBSIGHT_SCENE_BYTES);
    self->fed_ms = now_ms;
    self->late_ms = (uint16_t)late_ms;
    self->life_ms = (uint16_t)(life_ms - late_ms + GRACE_MS);
    return true;
}

uint16_t kerbsight_get_health(kerbsight *self, uint32_t now_ms) {
    /* Latched, so that the counter's wrap cannot revive a scene. */
    if (now_ms - self->fed_ms >= self->life_ms) self->life_ms = 0;
    return get16(self->scene + AT_HEALTH) | (self->life_ms ? 0 : KERBSIGHT_STOP | KERBSIGHT_EXPIRED);
}

bool kerbsight_ok(kerbsight *self, uint32_t now_ms) {
    return !(kerbsight_get_health(self, now_ms) & KERBSIGHT_STOP);
}

uint16_t kerbsight_age_ms(kerbsight *self, uint32_t now_ms) {
    const uint32_t age_ms = now_ms - self->fed_ms + self->late_ms + get16(self->scene + AT_AGE);
    return kerbsight_ok(self, now_ms) && age_ms < UINT16_MAX ? (uint16_t)age_ms : UINT16_MAX;
}

kerbsight_sector kerbsight_get_sector(kerbsight *self, uint8_t index, uint32_t now_ms) {
    kerbsight_sector sector = {KERBSIGHT_UNKNOWN, false, 0};
    if (index < KERBSIGHT_SECTORS && kerbsight_ok(self, now_ms)) {
        const uint16_t word = get16(self->scene + AT_SECTORS + 2 * index);
        sector.distance_cm = word & 0x1FFF;
        sector.state = word >> 13 & 3;
        sector.in_view = word >> 15;
    }
    return sector;
}

/* Fills the leading 16-bit members of a struct. True if the scene stands and the first is known. */
static bool get_words(kerbsight *self, void *out, uint8_t at, uint8_t bytes, uint32_t now_ms) {
    for (uint8_t done = 0; done < bytes; done += 2) {
        const uint16_t word = get16(self->scene + at + done);
        memcpy((uint8_t *)out + done, &word, 2);
    }
    return kerbsight_ok(self, now_ms) && get16(self->scene + at) != (uint16_t)KERBSIGHT_NOT_KNOWN;
}

bool kerbsight_get_kerb(kerbsight *self, kerbsight_step *kerb, uint32_t now_ms) {
    return get_words(self, kerb, AT_KERB, sizeof *kerb, now_ms);
}

bool kerbsight_get_drop(kerbsight *self, kerbsight_step *drop, uint32_t now_ms) {
    return get_words(self, drop, AT_DROP, sizeof *drop, now_ms);
}

bool kerbsight_get_corridor(kerbsight *self, kerbsight_corridor *corridor, uint32_t now_ms) {
    return get_words(self, corridor, AT_CORRIDOR, sizeof *corridor, now_ms) ||
           (self->scene[AT_BASIS] == KERBSIGHT_FLAT_GROUND && self->life_ms);
}

bool kerbsight_get_object(kerbsight *self, uint8_t index, kerbsight_object *object, uint32_t now_ms) {
    if (index >= KERBSIGHT_OBJECTS) return false;
    const uint8_t at = (uint8_t)(AT_OBJECTS + OBJECT_BYTES * index);
    memcpy(object, self->scene + at, OBJECT_BYTES); /* for the single bytes */
    return get_words(self, object, at, 8, now_ms);
}
