#include "reducer/sum.h"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
// The compiler vectorises these loops for each, and the loader picks what the processor has.
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
using Half = _Float16;
#else
#define VECTORISED
using Half = __fp16;
#endif

namespace reducer {
namespace {

// Its sums stay in the first-level cache while all parts pass.
constexpr size_t kBlock = 2048;

template <typename T>
T Load(const char* from, size_t index) {
  T value;
  std::memcpy(&value, from + index * sizeof(T), sizeof(T));
  return value;
}

VECTORISED void AddFloats(const char* __restrict part, size_t count, float* __restrict sums) {
  for (size_t i = 0; i < count; ++i) sums[i] += Load<float>(part, i);
}

void StoreFloats(const float* sums, size_t count, char* out) {
  std::memcpy(out, sums, count * sizeof(float));
}

VECTORISED void AddBfloats(const char* __restrict part, size_t count, float* __restrict sums) {
  for (size_t i = 0; i < count; ++i) sums[i] += std::bit_cast<float>(uint32_t{Load<uint16_t>(part, i)} << 16);
}

// To the nearest, and on a tie to the even one. Rounding could turn a NaN into a number.
VECTORISED void StoreBfloats(const float* __restrict sums, size_t count, char* __restrict out) {
  for (size_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<uint32_t>(sums[i]);
    const auto rounded = static_cast<uint16_t>(
        (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
    std::memcpy(out + 2 * i, &rounded, 2);
  }
}

// These return how many they have done. Compilers do not vectorise the conversions by themselves.
#if defined(__x86_64__)
__attribute__((target("f16c"))) size_t AddEights(const char* part, size_t count, float* sums) {
  for (size_t i = 0; i + 8 <= count; i += 8) {
    const __m256 wide = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(part + 2 * i)));
    _mm256_storeu_ps(sums + i, _mm256_add_ps(_mm256_loadu_ps(sums + i), wide));
  }
  return count / 8 * 8;
}

__attribute__((target("f16c"))) size_t StoreEights(const float* sums, size_t count, char* out) {
  for (size_t i = 0; i + 8 <= count; i += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 2 * i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(sums + i), _MM_FROUND_TO_NEAREST_INT));
  }
  return count / 8 * 8;
}

bool HasEights() { return __builtin_cpu_supports("f16c") != 0; }
#else
size_t AddEights(const char*, size_t, float*) { return 0; }
size_t StoreEights(const float*, size_t, char*) { return 0; }
bool HasEights() { return false; }
#endif

void AddHalves(const char* part, size_t count, float* sums) {
  for (size_t i = HasEights() ? AddEights(part, count, sums) : 0; i < count; ++i)
    sums[i] += static_cast<float>(Load<Half>(part, i));
}

void StoreHalves(const float* sums, size_t count, char* out) {
  for (size_t i = HasEights() ? StoreEights(sums, count, out) : 0; i < count; ++i) {
    const auto half = static_cast<Half>(sums[i]);
    std::memcpy(out + 2 * i, &half, 2);
  }
}

}  // namespace

void SumParts(std::span<const char* const> parts, size_t elements, Type type, char* sum) {
  const auto add = type == Type::kFloat32 ? AddFloats : type == Type::kBfloat16 ? AddBfloats : AddHalves;
  const auto store = type == Type::kFloat32    ? StoreFloats
                     : type == Type::kBfloat16 ? StoreBfloats
                                               : StoreHalves;
  for (size_t done = 0; done < elements; done += kBlock) {
    const size_t count = std::min(kBlock, elements - done);
    alignas(64) std::array<float, kBlock> sums{};
    for (const char* part : parts) add(part + done * SizeOf(type), count, sums.data());
    store(sums.data(), count, sum + done * SizeOf(type));
  }
}

}  // namespace reducer
