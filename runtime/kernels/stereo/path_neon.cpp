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
KS_INLINE Words magnitude(Words a) { return {vabsq_s16(a.low), vabsq_s16(a.high)}; }
KS_INLINE i16 least(Words a) {
  return i16(vminvq_u16(vminq_u16(vreinterpretq_u16_s16(a.low), vreinterpretq_u16_s16(a.high))));
}

KS_INLINE Bytes load(const u8* low, const u8* high) { return {vld1q_u8(low), vld1q_u8(high)}; }
KS_INLINE Bytes load(const u8* p) { return load(p, p + 16); }
KS_INLINE Bytes bytes(u8 low, u8 high) { return {vdupq_n_u8(low), vdupq_n_u8(high)}; }
KS_INLINE Bytes bytes(u8 a) { return bytes(a, a); }
KS_PAIRWISE(Bytes, sum, vqaddq_u8)
KS_PAIRWISE(Bytes, pick, vqtbl1q_u8)
KS_PAIRWISE(Bytes, distance15, KS_DISTANCE15)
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

#include "stages.inc"

}  // namespace

const Path kNeon = path("neon");

}  // namespace kerbsight::stereo
#endif
