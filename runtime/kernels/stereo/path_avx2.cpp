// The stages on AVX2.
#if defined(__x86_64__)
#include <immintrin.h>

#include "job.h"

namespace kerbsight::stereo {
namespace {

using Words = __m256i;  // 16 x int16
using Bytes = __m256i;  // 32 x uint8

KS_INLINE Words load(const i16* p) { return _mm256_loadu_si256((const __m256i*)p); }
KS_INLINE void store(i16* p, Words a) { _mm256_storeu_si256((__m256i*)p, a); }
KS_INLINE Words words(i16 a) { return _mm256_set1_epi16(a); }
KS_INLINE Words add(Words a, Words b) { return _mm256_adds_epi16(a, b); }
KS_INLINE Words sub(Words a, Words b) { return _mm256_sub_epi16(a, b); }
KS_INLINE Words times(Words a, Words b) { return _mm256_mullo_epi16(a, b); }
KS_INLINE Words scale(Words a, Words q15) { return _mm256_mulhrs_epi16(a, q15); }
KS_INLINE Words lesser(Words a, Words b) { return _mm256_min_epi16(a, b); }
KS_INLINE Words magnitude(Words a) { return _mm256_abs_epi16(a); }
KS_INLINE Words both(Words a, Words b) { return _mm256_and_si256(a, b); }
KS_INLINE Words either(Words a, Words b) { return _mm256_or_si256(a, b); }
KS_INLINE Words above(Words a, Words b) { return _mm256_cmpgt_epi16(a, b); }
KS_INLINE i16 least(Words a) {
  const __m128i folded = _mm_min_epu16(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
  return i16(_mm_cvtsi128_si32(_mm_minpos_epu16(folded)));
}

KS_INLINE Bytes load(const u8* p) { return _mm256_loadu_si256((const __m256i*)p); }
KS_INLINE Bytes load(const u8* low, const u8* high) {
  return _mm256_loadu2_m128i((const __m128i*)high, (const __m128i*)low);
}
KS_INLINE Bytes bytes(u8 a) { return _mm256_set1_epi8(char(a)); }
KS_INLINE Bytes bytes(u8 low, u8 high) { return _mm256_blend_epi32(bytes(low), bytes(high), 0xf0); }
KS_INLINE Bytes sum(Bytes a, Bytes b) { return _mm256_adds_epu8(a, b); }
KS_INLINE Bytes pick(Bytes table, Bytes index) { return _mm256_shuffle_epi8(table, index); }
KS_INLINE Bytes distance15(Bytes a, Bytes b) {
  return _mm256_min_epu8(_mm256_or_si256(_mm256_subs_epu8(a, b), _mm256_subs_epu8(b, a)), bytes(15));
}
KS_INLINE Bytes hamming(Bytes a, Bytes b, Bytes nibble_costs) {
  const Bytes bits = _mm256_xor_si256(a, b);
  return sum(pick(nibble_costs, both(bits, bytes(15))),
             pick(nibble_costs, both(_mm256_srli_epi16(bits, 4), bytes(15))));
}
KS_INLINE Words low_costs(Bytes a) {
  return _mm256_slli_epi16(_mm256_cvtepu8_epi16(_mm256_castsi256_si128(a)), 7);
}
KS_INLINE Words high_costs(Bytes a) {
  return _mm256_slli_epi16(_mm256_cvtepu8_epi16(_mm256_extracti128_si256(a, 1)), 7);
}

#include "stages.inc"

}  // namespace

const Path kAvx2 = path("avx2");

}  // namespace kerbsight::stereo
#endif
