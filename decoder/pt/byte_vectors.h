#pragma once

#include <immintrin.h>

#include <array>
#include <bit>
#include <cstdint>

#include "base/bytes.h"
#include "decoder/pt/framing.h"

// What a PacketScanner does to 64 bytes at a time, with and without AVX2 and BMI2.
namespace auxreel::pt {

// Where Select() writes. `tnts` gets each eight bytes as a word with the first byte highest, and
// all but short TNTs cleared. `masks` gets which bits of those are outcomes, and `decided` for each
// byte how many outcomes and TIPs there are among its eight, up to and with it.
struct Selection {
  std::uint64_t* tnts;
  std::uint64_t* masks;
  std::uint8_t* decided;
};

constexpr std::uint8_t MaskOfOutcomes(unsigned tnt) {
  return static_cast<std::uint8_t>(tnt < 4 ? 0 : std::bit_floor(tnt) - 2);
}
constexpr std::uint8_t CountOfOutcomes(unsigned tnt) {
  return static_cast<std::uint8_t>(std::popcount(MaskOfOutcomes(tnt)));
}

// Those of any byte that has this half at `kShift`.
template <unsigned kShift>
constexpr std::uint8_t ClassesByHalf(unsigned half) {
  std::uint8_t classes = 0;
  for (unsigned other = 0; other < 16; ++other) {
    classes |= byte_class::Of(half << kShift | other << (4 - kShift));
  }
  return classes;
}

template <std::size_t kSize>
constexpr std::array<std::uint8_t, kSize> Tabulate(std::uint8_t (*of)(unsigned), unsigned shift) {
  std::array<std::uint8_t, kSize> table{};
  for (unsigned i = 0; i < kSize; ++i) table[i] = of(i << shift);
  return table;
}

struct PortableBytes {
  static Classes Classify(const std::uint8_t* block) {
    std::array<std::uint8_t, 64> of;
    for (std::size_t at = 0; at < of.size(); ++at) of[at] = kClasses[block[at]];
    Classes classes{};
    for (std::size_t at = 0; at < of.size(); at += 16) {
      const auto top_bits = [at](__m128i bytes) {
        return std::uint64_t{static_cast<unsigned>(_mm_movemask_epi8(bytes))} << at;
      };
      for (int i = 0; i < 8; ++i) {
        classes.in[static_cast<unsigned>(i)] |=
            top_bits(_mm_slli_epi64(Load<__m128i>(&of[at]), 7 - i));
      }
    }
    classes.zeros = Find(block, 0);
    return classes;
  }

  static std::uint64_t Find(const std::uint8_t* block, std::uint8_t byte) {
    std::uint64_t found = 0;
    for (std::size_t at = 0; at < 64; at += 16) {
      const __m128i equal =
          _mm_cmpeq_epi8(Load<__m128i>(block + at), _mm_set1_epi8(static_cast<char>(byte)));
      found |= std::uint64_t{static_cast<unsigned>(_mm_movemask_epi8(equal))} << at;
    }
    return found;
  }

  static void Select(const std::uint8_t* block, std::uint64_t tnts, std::uint64_t tips,
                     Selection out) {
    for (std::size_t group = 0; group < 8; ++group) {
      out.tnts[group] = out.masks[group] = 0;
      std::uint8_t decided = 0;
      for (std::size_t at = 8 * group; at < 8 * group + 8; ++at) {
        const auto tnt = static_cast<unsigned>((tnts >> at & 1) * block[at]);
        out.tnts[group] = out.tnts[group] << 8 | tnt;
        out.masks[group] = out.masks[group] << 8 | kMasks[tnt];
        decided = static_cast<std::uint8_t>(decided + kCounts[tnt] + (tips >> at & 1));
        out.decided[at] = decided;
      }
    }
  }

  // Packs the outcomes together.
  static std::uint64_t Gather(std::uint64_t tnts, std::uint64_t mask) {
    std::uint64_t packed = 0;
    for (int shift = 56; shift >= 0; shift -= 8) {
      const std::uint64_t wanted = (mask >> shift & 0xff) >> 1;
      packed = packed * (wanted + 1) + (tnts >> (shift + 1) & wanted);
    }
    return packed;
  }

 private:
  static constexpr auto kClasses = Tabulate<256>(byte_class::Of, 0);
  static constexpr auto kMasks = Tabulate<256>(MaskOfOutcomes, 0);
  static constexpr auto kCounts = Tabulate<256>(CountOfOutcomes, 0);
};

struct Avx2Bytes {
  [[gnu::target("avx2")]] static Classes Classify(const std::uint8_t* block) {
    Classes classes{};
#pragma GCC unroll 2
    for (std::size_t at = 0; at < 64; at += 32) {
      const __m256i bytes = LoadVector(block + at);
      const __m256i of =
          LookUp(kLowClasses, LowHalves(bytes)) & LookUp(kHighClasses, HighHalves(bytes));
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        classes.in[static_cast<unsigned>(i)] |= TopBits(_mm256_slli_epi64(of, 7 - i)) << at;
      }
    }
    classes.zeros = Find(block, 0);
    return classes;
  }

  [[gnu::target("avx2")]] static std::uint64_t Find(const std::uint8_t* block, std::uint8_t byte) {
    const __m256i wanted = _mm256_set1_epi8(static_cast<char>(byte));
    return TopBits(_mm256_cmpeq_epi8(LoadVector(block), wanted)) |
           TopBits(_mm256_cmpeq_epi8(LoadVector(block + 32), wanted)) << 32;
  }

  [[gnu::target("avx2")]] static void Select(const std::uint8_t* block, std::uint64_t tnts,
                                             std::uint64_t tips, Selection out) {
    constexpr std::int64_t kReversed = 0x0001'0203'0405'0607;
    const __m256i reverse =
        _mm256_setr_epi64x(kReversed, kReversed + 8 * kOnes, kReversed, kReversed + 8 * kOnes);
#pragma GCC unroll 2
    for (std::size_t at = 0; at < 64; at += 32) {
      const __m256i kept = LoadVector(block + at) & Spread(tnts >> at);
      const __m256i counts = _mm256_max_epu8(LookUp(kLowCounts, LowHalves(kept)),
                                             LookUp(kHighCounts, HighHalves(kept)));
      StoreVector(out.tnts + at / 8, _mm256_shuffle_epi8(kept, reverse));
      StoreVector(out.masks + at / 8, _mm256_shuffle_epi8(LookUp(kMaskByCount, counts), reverse));

      auto sums = reinterpret_cast<__v4du>(_mm256_sub_epi8(counts, Spread(tips >> at)));
      sums += sums << 8;
      sums += sums << 16;
      sums += sums << 32;
      StoreVector(out.decided + at, reinterpret_cast<__m256i>(sums));
    }
  }

  [[gnu::target("bmi2")]] static std::uint64_t Gather(std::uint64_t tnts, std::uint64_t mask) {
    return _pext_u64(tnts, mask);
  }

 private:
  using Table = std::array<std::uint8_t, 16>;
  static constexpr std::int64_t kOnes = 0x0101'0101'0101'0101;
  static constexpr Table kLowClasses = Tabulate<16>(ClassesByHalf<0>, 0);
  static constexpr Table kHighClasses = Tabulate<16>(ClassesByHalf<4>, 0);
  static constexpr Table kLowCounts = Tabulate<16>(CountOfOutcomes, 0);
  static constexpr Table kHighCounts = Tabulate<16>(CountOfOutcomes, 4);
  static constexpr Table kMaskByCount{0x00, 0x02, 0x06, 0x0e, 0x1e, 0x3e, 0x7e};

  [[gnu::target("avx2")]] static __m256i LoadVector(const void* from) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(from));
  }
  [[gnu::target("avx2")]] static void StoreVector(void* to, __m256i vector) {
    _mm256_storeu_si256(static_cast<__m256i*>(to), vector);
  }
  [[gnu::target("avx2")]] static __m256i LookUp(const Table& table, __m256i indexes) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(Load<__m128i>(table.data())), indexes);
  }
  [[gnu::target("avx2")]] static std::uint64_t TopBits(__m256i bytes) {
    return static_cast<std::uint32_t>(_mm256_movemask_epi8(bytes));
  }
  [[gnu::target("avx2")]] static __m256i LowHalves(__m256i bytes) {
    return bytes & _mm256_set1_epi8(0x0f);
  }
  [[gnu::target("avx2")]] static __m256i HighHalves(__m256i bytes) {
    return LowHalves(_mm256_srli_epi16(bytes, 4));
  }

  // Turns each of 32 bits into a byte.
  [[gnu::target("avx2")]] static __m256i Spread(std::uint64_t bits) {
    const __m256i each = _mm256_set1_epi64x(static_cast<std::int64_t>(0x8040'2010'0804'0201));
    const __m256i copies = _mm256_shuffle_epi8(_mm256_set1_epi32(static_cast<int>(bits)),
                                               _mm256_setr_epi64x(0, kOnes, 2 * kOnes, 3 * kOnes));
    return _mm256_cmpeq_epi8(copies & each, each);
  }
};

}  // namespace auxreel::pt
