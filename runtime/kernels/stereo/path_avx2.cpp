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
KS_INLINE Words greater(Words a, Words b) { return _mm256_max_epi16(a, b); }
KS_INLINE Words excess(Words a, Words b) { return _mm256_subs_epu16(a, b); }
KS_INLINE Words select(Words mask, Words a, Words b) { return _mm256_blendv_epi8(b, a, mask); }
KS_INLINE Words halved(Words a) { return _mm256_srli_epi16(a, 1); }
KS_INLINE Words pushed(Words a, Words b) { return _mm256_alignr_epi8(a, _mm256_permute2x128_si256(a, b, 0x03), 14); }
KS_INLINE i16 last(Words a) { return i16(_mm256_extract_epi16(a, 15)); }
constexpr int32_t kTurns[16] = {0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7};
KS_INLINE Words rotated(Words a, size_t lanes) {
  return _mm256_permutevar8x32_epi32(a, _mm256_loadu_si256((const __m256i*)((const i16*)kTurns + lanes)));
}
KS_INLINE Words magnitude(Words a) { return _mm256_abs_epi16(a); }
KS_INLINE Words both(Words a, Words b) { return _mm256_and_si256(a, b); }
KS_INLINE Words either(Words a, Words b) { return _mm256_or_si256(a, b); }
KS_INLINE Words above(Words a, Words b) { return _mm256_cmpgt_epi16(a, b); }
KS_INLINE i16 least(Words a) {
  const __m128i folded = _mm_min_epu16(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
  return i16(_mm_cvtsi128_si32(_mm_minpos_epu16(folded)));
}

KS_INLINE Bytes load(const u8* p) { return _mm256_loadu_si256((const __m256i*)p); }
KS_INLINE void store(u8* p, Bytes a) { _mm256_storeu_si256((__m256i*)p, a); }
KS_INLINE Bytes repeated(const u8* p) { return _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*)p)); }
KS_INLINE Bytes bytes(u8 a) { return _mm256_set1_epi8(char(a)); }
KS_INLINE Bytes pairs(i16 a) { return _mm256_set1_epi16(a); }
KS_INLINE Bytes sum(Bytes a, Bytes b) { return _mm256_adds_epu8(a, b); }
KS_INLINE Bytes pick(Bytes table, Bytes index) { return _mm256_shuffle_epi8(table, index); }
KS_INLINE Bytes with_bit(Bytes code, Bytes a, Bytes b) {
  return _mm256_sub_epi8(_mm256_add_epi8(code, code), _mm256_cmpeq_epi8(_mm256_max_epu8(a, b), a));
}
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
KS_INLINE Words pair_costs(Bytes a) { return _mm256_maddubs_epi16(bytes(128), a); }

#include "stages.inc"

}  // namespace

const Path kAvx2 = path("avx2");

}  // namespace kerbsight::stereo
#endif
