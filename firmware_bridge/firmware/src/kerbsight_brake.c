/* From sectors to a speed limit for driving straight ahead. */
#include "kerbsight.h"

#define SHIFT 14 /* sines and cosines are scaled by 2^14 */
#define COS_HALF 16368
#define SIN_HALF 715
#define COS_SECTOR 16322
#define SIN_SECTOR 1428
#define MUST_SEE 2 /* sectors on each side of ahead, without which nothing is known of the way */
#define RESUME_MM 250
#define MIN_SPEED_MMPS 50
#define MAX_SPEED_MMPS 32767

uint16_t kerbsight_free_mm(kerbsight *self, const kerbsight_vehicle *vehicle, uint32_t now_ms) {
    uint32_t free_mm = UINT16_MAX;
    /* The sine of the sector's inner edge, and both for its outer edge. */
    int32_t inner_sin = 0, cos = COS_HALF, sin = SIN_HALF;
    for (uint8_t turn = 0; turn < KERBSIGHT_SECTORS / 4; turn++) {
        for (int8_t side = -1; side <= 1; side += 2) {
            const uint8_t index = (uint8_t)(KERBSIGHT_AHEAD + side * turn);
            const kerbsight_sector sector = kerbsight_get_sector(self, index, now_ms);
            if (!sector.in_view && turn <= MUST_SEE) return 0;
            if (!sector.in_view && sector.state != KERBSIGHT_OBSTACLE) continue;
            const uint32_t range_mm = 10UL * sector.distance_cm;
            if (range_mm * (uint32_t)inner_sin >> SHIFT >= vehicle->half_width_mm) continue;
            /* A blind sector that leaves the lane before the bumper hides nothing that is in the way. */
            const bool beside = (uint32_t)vehicle->front_mm * (uint32_t)inner_sin >=
                                (uint32_t)vehicle->half_width_mm * (uint32_t)(cos + SIN_SECTOR);
            if (sector.state == KERBSIGHT_UNKNOWN && beside) continue;
            const uint32_t ahead_mm = range_mm * (uint32_t)cos >> SHIFT;
            if (ahead_mm < free_mm) free_mm = ahead_mm;
        }
        inner_sin = sin;
        sin = (sin * COS_SECTOR + cos * SIN_SECTOR) >> SHIFT;
        cos = (cos * COS_SECTOR - inner_sin * SIN_SECTOR) / (1 << SHIFT);
    }
    return free_mm > vehicle->front_mm ? (uint16_t)(free_mm - vehicle->front_mm) : 0;
}

uint32_t kerbsight_stopping_mm(uint16_t speed_mmps, uint16_t brake_mmps2, uint16_t delay_ms) {
    const uint32_t speed = speed_mmps;
    if (!speed || !brake_mmps2) return speed ? UINT32_MAX : 0;
    return (speed * delay_ms + 999) / 1000 + speed * speed / ((uint32_t)brake_mmps2 * 2) + 1;
}

uint16_t kerbsight_speed_limit_mmps(kerbsight *self, const kerbsight_vehicle *vehicle, uint32_t now_ms) {
    const uint32_t free_mm = kerbsight_free_mm(self, vehicle, now_ms);
    const uint32_t delay_ms = (uint32_t)kerbsight_age_ms(self, now_ms) + vehicle->reaction_ms;
    kerbsight_limit sent;
    const bool limited = kerbsight_get_limit(self, &sent, now_ms);
    uint16_t limit = 0;
    if (delay_ms < UINT16_MAX && free_mm > (uint32_t)vehicle->margin_mm + (self->moving ? 0 : RESUME_MM)) {
        for (uint16_t bit = (MAX_SPEED_MMPS + 1UL) / 2; bit; bit >>= 1) {
            const uint32_t way_mm = kerbsight_stopping_mm(limit | bit, vehicle->brake_mmps2, (uint16_t)delay_ms);
            if (way_mm <= free_mm - vehicle->margin_mm) limit |= bit;
        }
    }
    self->moving = limit >= MIN_SPEED_MMPS;
    if (!self->moving) return 0;
    return limited && sent.speed_mmps < limit ? sent.speed_mmps : limit;
}
