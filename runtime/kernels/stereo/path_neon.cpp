// The stages on NEON, which every 64-bit Arm processor has.
#if defined(__aarch64__)
#include <arm_neon.h>

#include "job.h"

namespace kerbsight::stereo {
namespace {

struct Words {
  int16x8_t low, high;
};
struct Bytes {
  uint8x16_t low, high;
};

#define KS_PAIRWISE(Type, name, op) \
  KS_INLINE Type name(Type a, Type b) { return {op(a.low, b.low), op(a.high, b.high)}; }
#define KS_ABOVE(a, b) vreinterpretq_s16_u16(vcgtq_s16(a, b))
#define KS_DISTANCE15(a, b) vminq_u8(vabdq_u8(a, b), vdupq_n_u8(15))

KS_INLINE Words load(const i16* p) { return {vld1q_s16(p), vld1q_s16(p + 8)}; }
KS_INLINE void store(i16* p, Words a) { vst1q_s16(p, a.low), vst1q_s16(p + 8, a.high); }
KS_INLINE Words words(i16 a) { return {vdupq_n_s16(a), vdupq_n_s16(a)}; }
KS_PAIRWISE(Words, add, vqaddq_s16)
KS_PAIRWISE(Words, sub, vsubq_s16)
KS_PAIRWISE(Words, times, vmulq_s16)
KS_PAIRWISE(Words, scale, vqrdmulhq_s16)
KS_PAIRWISE(Words, lesser, vminq_s16)
KS_PAIRWISE(Words, both, vandq_s16)
KS_PAIRWISE(Words, either, vorrq_s16)
KS_PAIRWISE(Words, above, KS_ABOVE)
KS_PAIRWISE(Words, greater, vmaxq_s16)
#define KS_EXCESS(a, b) vreinterpretq_s16_u16(vqsubq_u16(vreinterpretq_u16_s16(a), vreinterpretq_u16_s16(b)))
KS_PAIRWISE(Words, excess, KS_EXCESS)
KS_INLINE Words select(Words mask, Words a, Words b) {
  return {vbslq_s16(vreinterpretq_u16_s16(mask.low), a.low, b.low),
          vbslq_s16(vreinterpretq_u16_s16(mask.high), a.high, b.high)};
}
KS_INLINE int16x8_t halved(int16x8_t a) { return vreinterpretq_s16_u16(vshrq_n_u16(vreinterpretq_u16_s16(a), 1)); }
KS_INLINE Words halved(Words a) { return {halved(a.low), halved(a.high)}; }
KS_INLINE Words pushed(Words a, Words b) { return {vextq_s16(b.high, a.low, 7), vextq_s16(a.low, a.high, 7)}; }
KS_INLINE i16 last(Words a) { return vgetq_lane_s16(a.high, 7); }
struct Turns {
  u8 bytes[64] = {};
  constexpr Turns() {
    for (int i = 0; i < 64; ++i) bytes[i] = u8(i % 32);
  }
};
constexpr Turns kTurns;
KS_INLINE Words rotated(Words a, size_t lanes) {
  const uint8x16x2_t table{{vreinterpretq_u8_s16(a.low), vreinterpretq_u8_s16(a.high)}};
  const u8* from = kTurns.bytes + 2 * lanes;
  return {vreinterpretq_s16_u8(vqtbl2q_u8(table, vld1q_u8(from))),
          vreinterpretq_s16_u8(vqtbl2q_u8(table, vld1q_u8(from + 16)))};
}
KS_INLINE Words magnitude(Words a) { return {vabsq_s16(a.low), vabsq_s16(a.high)}; }
KS_INLINE i16 least(Words a) {
  return i16(vminvq_u16(vminq_u16(vreinterpretq_u16_s16(a.low), vreinterpretq_u16_s16(a.high))));
}

KS_INLINE Bytes load(const u8* p) { return {vld1q_u8(p), vld1q_u8(p + 16)}; }
KS_INLINE void store(u8* p, Bytes a) { vst1q_u8(p, a.low), vst1q_u8(p + 16, a.high); }
KS_INLINE Bytes repeated(const u8* p) { return {vld1q_u8(p), vld1q_u8(p)}; }
KS_INLINE Bytes bytes(u8 a) { return {vdupq_n_u8(a), vdupq_n_u8(a)}; }
KS_INLINE Bytes pairs(i16 a) { return {vreinterpretq_u8_s16(vdupq_n_s16(a)), vreinterpretq_u8_s16(vdupq_n_s16(a))}; }
KS_PAIRWISE(Bytes, sum, vqaddq_u8)
KS_PAIRWISE(Bytes, pick, vqtbl1q_u8)
KS_PAIRWISE(Bytes, distance15, KS_DISTANCE15)
KS_INLINE Bytes with_bit(Bytes code, Bytes a, Bytes b) {
  return {vsliq_n_u8(vcgeq_u8(a.low, b.low), code.low, 1), vsliq_n_u8(vcgeq_u8(a.high, b.high), code.high, 1)};
}
KS_INLINE Bytes hamming(Bytes a, Bytes b, Bytes nibble_costs) {
  const uint8x16_t bit_cost = vdupq_laneq_u8(nibble_costs.low, 1);
  return {vmulq_u8(vcntq_u8(veorq_u8(a.low, b.low)), bit_cost),
          vmulq_u8(vcntq_u8(veorq_u8(a.high, b.high)), bit_cost)};
}
KS_INLINE Words widened(uint8x16_t a) {
  return {vreinterpretq_s16_u16(vshll_n_u8(vget_low_u8(a), 7)), vreinterpretq_s16_u16(vshll_high_n_u8(a, 7))};
}
KS_INLINE Words low_costs(Bytes a) { return widened(a.low); }
KS_INLINE Words high_costs(Bytes a) { return widened(a.high); }
KS_INLINE int16x8_t pair_costs(uint8x16_t a) { return vreinterpretq_s16_u16(vshlq_n_u16(vpaddlq_u8(a), 7)); }
KS_INLINE Words pair_costs(Bytes a) { return {pair_costs(a.low), pair_costs(a.high)}; }

#include "stages.inc"

}  // namespace

const Path kNeon = path("neon");

}  // namespace kerbsight::stereo
#endif
