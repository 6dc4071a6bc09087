/* Where each field of a scene lies, and what the library's files share. */
#ifndef KERBSIGHT_LAYOUT_H
#define KERBSIGHT_LAYOUT_H

#include "kerbsight.h"

enum {
    AT_VERSION = 0,
    AT_KIND = 1,
    AT_SESSION = 2,
    AT_SEQUENCE = 4,
    AT_SENT = 6,
    AT_AGE = 10,
    AT_VALID = 12,
    AT_HEALTH = 14,
    AT_SECTORS = 18,
    AT_KERB = 162,
    AT_DROP = 168,
    AT_OBJECTS = 174,
    OBJECT_BYTES = 12,
    AT_CORRIDOR = 222,
    AT_BASIS = 230
};

static inline uint16_t get16(const uint8_t *at) { return (uint16_t)(at[0] | (uint16_t)at[1] << 8); }

static inline void put16(uint8_t *at, uint16_t value) {
    at[0] = (uint8_t)value;
    at[1] = (uint8_t)(value >> 8);
}

/* Make `incoming` the scene and feed the watchdog, unless it is too late to count. */
bool kerbsight_take_incoming(kerbsight *self, uint32_t late_ms, uint32_t now_ms);

#endif
