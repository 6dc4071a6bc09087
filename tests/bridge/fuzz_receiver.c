/* Damages the frame on stdin in a million ways, each followed by a whole one. Prints what went wrong. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kerbsight.h"

enum { FRAME = 239, BODY = FRAME - 2, KEPT = 256 };

static uint64_t seed = 1;
static uint32_t below(uint32_t limit) {
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(seed >> 33) % limit;
}

static size_t damage(uint8_t *body) {
    size_t size = BODY, at = 1 + below(BODY - 1), count = 1 + below(40);
    switch (below(7)) {
        case 0: body[below(BODY)] ^= (uint8_t)(1 << below(8)); return size;
        case 1: while (count--) body[below(BODY)] = (uint8_t)below(256); return size;
        case 2: return at;
        case 3: memmove(body + at - 1, body + at, size - at); return size - 1;
        case 4: memmove(body + at + 1, body + at, size - at); body[at] = (uint8_t)below(256); return size + 1;
        case 5: memmove(body, body + at, size - at); return size - at;
        default: for (count *= 8; count--;) body[size++] = (uint8_t)(1 + below(255)); return size;
    }
}

static int feed(kerbsight *receiver, const uint8_t *bytes, size_t size, uint32_t now_ms) {
    int taken = 0;
    while (size--) taken += kerbsight_feed(receiver, *bytes++, now_ms);
    return taken;
}

/* stdin: KEPT pairs of frames. The first of each opens a session, and the second is then new. */
int main(int count, char **words) {
    static uint8_t frames[KEPT][2][FRAME];
    static kerbsight ready[KEPT];
    const kerbsight_vehicle vehicle = {400, 350, 500, 1500, 200};
    if (count != 2 || fread(frames, sizeof frames, 1, stdin) != 1) return 2;
    for (int each = 0; each < KEPT; each++) feed(&ready[each], frames[each][0], FRAME, 0);

    long damaged = 0, accepted = 0, missed = 0;
    kerbsight *receiver = malloc(sizeof *receiver); /* so that the sanitizer guards both its ends */
    for (const long wanted = atol(words[1]); damaged < wanted;) {
        const uint32_t each = below(KEPT);
        const uint8_t *whole = frames[each][1];
        uint8_t body[BODY + 320];
        memcpy(body, whole + 1, BODY);
        const size_t size = damage(body);
        if (size == BODY && !memcmp(body, whole + 1, BODY)) continue;
        *receiver = ready[each];
        damaged++;
        accepted += feed(receiver, body, size, 0) + feed(receiver, whole, 1, 0) + kerbsight_ok(receiver, 0);
        missed += feed(receiver, whole + 1, FRAME - 1, 0) != 1;
        if (damaged % 16) continue;
        kerbsight_speed_limit_mmps(receiver, &vehicle, 0);
        for (size_t at = 0; at + 8 <= size; at += 8) kerbsight_feed_can(receiver, 0, (uint16_t)below(40), body + at, 0);
    }
    free(receiver);
    printf("%ld damaged, %ld accepted, %ld missed\n", damaged, accepted, missed);
    return 0;
}
