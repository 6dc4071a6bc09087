// The stages in plain C++. These definitions say what each vector operation of the other paths must do.
#include "job.h"

namespace kerbsight::stereo {
namespace {

struct Words {
  i16 at[16];
};
struct Bytes {
  u8 at[32];
};

#define KS_EACH(Type, value)                                      \
  Type out;                                                       \
  for (unsigned i = 0; i < sizeof out.at / sizeof *out.at; ++i) { \
    out.at[i] = (value);                                          \
  }                                                               \
  return out

KS_INLINE int capped(int a, int cap) { return a < cap ? a : cap; }
KS_INLINE int nibble_sum(int bits, const u8* costs) { return costs[bits & 15] + costs[bits >> 4]; }

KS_INLINE Words load(const i16* p) { KS_EACH(Words, p[i]); }
KS_INLINE void store(i16* p, Words a) { __builtin_memcpy(p, a.at, sizeof a); }
KS_INLINE Words words(i16 a) { KS_EACH(Words, a); }
KS_INLINE Words add(Words a, Words b) { KS_EACH(Words, capped(a.at[i] + b.at[i], kNever)); }
KS_INLINE Words sub(Words a, Words b) { KS_EACH(Words, a.at[i] - b.at[i]); }
KS_INLINE Words times(Words a, Words b) { KS_EACH(Words, a.at[i] * b.at[i]); }
KS_INLINE Words scale(Words a, Words q15) { KS_EACH(Words, (a.at[i] * q15.at[i] + 16384) >> 15); }
KS_INLINE Words lesser(Words a, Words b) { KS_EACH(Words, capped(a.at[i], b.at[i])); }
KS_INLINE Words greater(Words a, Words b) { KS_EACH(Words, a.at[i] > b.at[i] ? a.at[i] : b.at[i]); }
// By how much `a` exceeds `b`. Neither is negative.
KS_INLINE Words excess(Words a, Words b) { KS_EACH(Words, a.at[i] > b.at[i] ? a.at[i] - b.at[i] : 0); }
KS_INLINE Words select(Words mask, Words a, Words b) { KS_EACH(Words, mask.at[i] ? a.at[i] : b.at[i]); }
KS_INLINE Words halved(Words a) { KS_EACH(Words, uint16_t(a.at[i]) >> 1); }
// The lanes of `a` move up by one, and the last of `b` comes in.
KS_INLINE Words pushed(Words a, Words b) { KS_EACH(Words, i ? a.at[i - 1] : b.at[15]); }
KS_INLINE i16 last(Words a) { return a.at[15]; }
// `lanes` is even, and under 16.
KS_INLINE Words rotated(Words a, size_t lanes) { KS_EACH(Words, a.at[(i + lanes) % 16]); }
KS_INLINE Words magnitude(Words a) { KS_EACH(Words, __builtin_abs(a.at[i])); }
KS_INLINE Words both(Words a, Words b) { KS_EACH(Words, a.at[i] & b.at[i]); }
KS_INLINE Words either(Words a, Words b) { KS_EACH(Words, a.at[i] | b.at[i]); }
KS_INLINE Words above(Words a, Words b) { KS_EACH(Words, -(a.at[i] > b.at[i])); }
// The smallest lane, with all read as unsigned.
KS_INLINE i16 least(Words a) {
  int out = 65535;
  for (i16 lane : a.at) out = capped(uint16_t(lane), out);
  return i16(out);
}

KS_INLINE Bytes load(const u8* p) { KS_EACH(Bytes, p[i]); }
KS_INLINE void store(u8* p, Bytes a) { __builtin_memcpy(p, a.at, sizeof a); }
KS_INLINE Bytes repeated(const u8* p) { KS_EACH(Bytes, p[i % 16]); }
KS_INLINE Bytes bytes(u8 a) { KS_EACH(Bytes, a); }
// The two bytes of `a`, as they lie in memory, over and over.
KS_INLINE Bytes pairs(i16 a) { KS_EACH(Bytes, ((const u8*)&a)[i % 2]); }
KS_INLINE Bytes sum(Bytes a, Bytes b) { KS_EACH(Bytes, capped(a.at[i] + b.at[i], 255)); }
// Each half is a table of its own.
KS_INLINE Bytes pick(Bytes table, Bytes index) { KS_EACH(Bytes, table.at[(i & 16) + index.at[i]]); }
// `code` moves up a bit, and takes in whether `a` is at least `b`.
KS_INLINE Bytes with_bit(Bytes code, Bytes a, Bytes b) { KS_EACH(Bytes, 2 * code.at[i] + (a.at[i] >= b.at[i])); }
KS_INLINE Bytes distance15(Bytes a, Bytes b) { KS_EACH(Bytes, capped(__builtin_abs(a.at[i] - b.at[i]), 15)); }
KS_INLINE Bytes hamming(Bytes a, Bytes b, Bytes nibble_costs) {
  KS_EACH(Bytes, nibble_sum(a.at[i] ^ b.at[i], nibble_costs.at));
}
KS_INLINE Words low_costs(Bytes a) { KS_EACH(Words, a.at[i] << 7); }
KS_INLINE Words high_costs(Bytes a) { KS_EACH(Words, a.at[16 + i] << 7); }
// Bytes are under 128.
KS_INLINE Words pair_costs(Bytes a) { KS_EACH(Words, (a.at[2 * i] + a.at[2 * i + 1]) << 7); }

#include "stages.inc"

}  // namespace

const Path kPortable = path("portable");

}  // namespace kerbsight::stereo
