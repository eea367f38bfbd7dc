// A block's level: tiles in shared memory, and the readers that fill them.
#pragma once

#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::KERNVET_TARGET {

// Row-major, with each row's 16-byte chunks permuted by its number. One chunk of 8 successive rows
// then covers all banks, as ldmatrix needs, and so do two chunks of 4 rows, as f32 pairs need.
template <DType kType, int kColumns>
struct SharedTile {
  static constexpr int kElementBytes = bytes_of(kType);
  static constexpr int kRowBytes = kColumns * kElementBytes;
  static constexpr int kChunkColumns = kChunkBytes / kElementBytes;
  static_assert(kRowBytes == 64 || kRowBytes % 128 == 0);

  SharedAddress base;

  KERNVET_DEVICE SharedAddress at(Word row, Word column) const {
    const Word byte = column * kElementBytes;
    const Word key = kRowBytes == 64 ? (row & 2) | (row >> 2 & 1) : (row & 3) << 1 | (row >> 2 & 1);
    return base + row * kRowBytes + (byte & ~127U) + ((byte & 127U) ^ key << 4);
  }

  // Two neighbours; `column` is even.
  KERNVET_DEVICE void store_pair(int row, int column, float x, float y) const {
    if constexpr (kType == DType::f32) {
      store_shared(at(row, column), Pair{x, y});
    } else {
      store_shared(at(row, column), pack<kType>(x, y));
    }
  }
};

// The part of a tile that the tensor has. Readers fill the rest with zeros, and never touch it in
// global memory.
struct Extent {
  int rows, columns;
};

// The direct path, for chunked rows of the tile's own type: asynchronous 16-byte copies.
// row_offset(r) is that of the tile's row r, in elements.
template <int kRows, int kThreads, DType kType, int kColumns, class RowOffset>
KERNVET_DEVICE void copy_rows(SharedTile<kType, kColumns> tile, const char* data, Extent extent,
                              const RowOffset& row_offset) {
  using Tile = SharedTile<kType, kColumns>;
  constexpr Word kChunks = kColumns / Tile::kChunkColumns, kStep = kThreads / kChunks;
  static_assert(kThreads % kChunks == 0 && kRows % kStep == 0);
  const Word thread = unhoisted_thread_index();
  const int column = thread % kChunks * Tile::kChunkColumns;
  const int bytes = smaller((extent.columns - column) * Tile::kElementBytes, kChunkBytes);
#pragma unroll 4
  for (int pass = 0; pass < kRows / static_cast<int>(kStep); ++pass) {
    const int row = pass * kStep + thread / kChunks;
    const bool inside = row < extent.rows && bytes > 0;
    const Index offset = inside ? row_offset(row) + column : 0;
    copy_async(tile.at(row, column), data + offset * Tile::kElementBytes, inside ? bytes : 0);
  }
}

// The staged path, for any strides and type: element(r, c) gives a value, or an FP8 tile's code.
template <int kRows, int kThreads, DType kType, int kColumns, class Element>
KERNVET_DEVICE void gather_rows(SharedTile<kType, kColumns> tile, Extent extent,
                                const Element& element) {
  constexpr int kPerWord = 4 / bytes_of(kType), kWords = kColumns / kPerWord;
#pragma unroll 1
  for (int i = unhoisted_thread_index(); i < kRows * kWords; i += kThreads) {
    const int row = i / kWords, first = i % kWords * kPerWord;
    const int count = row < extent.rows ? smaller(extent.columns - first, kPerWord) : 0;
    Word word = 0;
#pragma unroll 1
    for (int n = 0; n < count; ++n) {
      const auto value = element(row, first + n);
      if constexpr (kType == DType::f32) {
        word = bits_of(value);
      } else if constexpr (is_fp8(kType)) {
        word |= value << 8 * n;
      } else {
        word |= pack<kType>(value, 0) << 16 * n;
      }
    }
    store_shared(tile.at(row, first), word);
  }
}

// write(row, column, values) gets the f32 tile in runs of 4, neighbours in neighbouring threads.
template <int kRows, int kThreads, int kColumns, class Write>
KERNVET_DEVICE void drain_rows(SharedTile<DType::f32, kColumns> tile, Extent extent,
                               const Write& write) {
#pragma unroll 1
  for (int i = unhoisted_thread_index(); i < kRows * kColumns / 4; i += kThreads) {
    const int row = i / (kColumns / 4), column = i % (kColumns / 4) * 4;
    if (row >= extent.rows) break;
    const Chunk bits = load_shared<Chunk>(tile.at(row, column));
    if (column >= extent.columns) continue;
    write(row, column,
          Values<4>{{float_of(bits.words[0]), float_of(bits.words[1]), float_of(bits.words[2]),
                     float_of(bits.words[3])}});
  }
}

}  // namespace kernvet::cuda::KERNVET_TARGET
