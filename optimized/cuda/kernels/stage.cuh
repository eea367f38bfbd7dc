// A block's level: tiles in shared memory, and the readers that fill them.
#pragma once

#include <utility>

#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

// Row-major, with each row's 16-byte chunks permuted by its number. One chunk of 8 successive rows
// then covers all banks, as ldmatrix needs, and so do two chunks of 4 rows, as f32 pairs need.
template <DType kType, int kColumns>
struct SharedTile {
  static constexpr DType kElementType = kType;
  static constexpr int kElementBytes = bytes_of(kType);
  static constexpr int kRowBytes = kColumns * kElementBytes;
  static constexpr int kEightRowsBytes = 8 * kRowBytes;
  static constexpr int kChunkColumns = kChunkBytes / kElementBytes;
  static_assert(kRowBytes == 64 || kRowBytes % 128 == 0);

  SharedAddress base;

  KERNVET_DEVICE SharedAddress at(Word row, Word column) const {
    const Word byte = column * kElementBytes;
    const Word key = kRowBytes == 64 ? (row & 2) | (row >> 2 & 1) : (row & 3) << 1 | (row >> 2 & 1);
    return base + row * kRowBytes + (byte & ~127U) + ((byte & 127U) ^ key << 4);
  }

  // at(top + row, left + column), for a place within a piece of 32 bytes across, whose top is a
  // multiple of 8. Written so, what depends on the lane is one term, and the rest are constants.
  KERNVET_DEVICE SharedAddress in_piece(Word top, Word left, Word row, Word column) const {
    const Word byte = left * kElementBytes;
    return (SharedTile{0}.at(row, column) ^ (byte & 127U)) +
           (base + top * kRowBytes + (byte & ~127U));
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

// A tile as one lane of one warp reads it: `own` is its address in the warp's first piece, from
// which that in any other takes one instruction at most.
template <class Tile>
struct LaneTile {
  static constexpr int kChunkColumns = Tile::kChunkColumns;

  SharedAddress own;

  KERNVET_DEVICE SharedAddress in_piece(Word top, Word left, Word /*row*/, Word /*column*/) const {
    const Word byte = left * Tile::kElementBytes;
    return (own ^ (byte & 127U)) + (top * Tile::kRowBytes + (byte & ~127U));
  }
};

// The part of a tile that the tensor has. Readers fill the rest with zeros, and never touch it in
// global memory.
struct Extent {
  int rows, columns;
};

// The direct path, for chunked rows of the tile's own type: asynchronous 16-byte copies.
// row_offset(r) is that of the tile's row r, in elements.
template <int kRows, int kThreads, class Tile, class RowOffset>
KERNVET_DEVICE void copy_rows(Tile tile, const char* data, Extent extent,
                              const RowOffset& row_offset) {
  constexpr Word kChunks = Tile::kRowBytes / kChunkBytes, kStep = kThreads / kChunks;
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

// A thread's chunks of a tile: one column of them, in every kStep-th row.
template <int kRows, int kThreads, class Tile>
struct OwnChunks {
  static constexpr int kAcross = Tile::kRowBytes / kChunkBytes, kStep = kThreads / kAcross;
  static_assert(kThreads % kAcross == 0 && kRows % kStep == 0);

  static KERNVET_DEVICE int first_row() {
    return static_cast<Word>(unhoisted_thread_index()) / kAcross;
  }
  static KERNVET_DEVICE int column() {
    return static_cast<Word>(unhoisted_thread_index()) % kAcross * Tile::kChunkColumns;
  }

  // The lean path, for an extent of whole chunks. next(row) gives the address of each in turn.
  template <class Next>
  static KERNVET_DEVICE void copy(Tile tile, Extent extent, const Next& next) {
    const auto copy_all = [&](Next address_of, const auto& exists) {
#pragma unroll
      for (int row = 0; row < kRows; row += kStep) {
        // The swizzle repeats every 8 rows.
        const SharedAddress to =
            tile.at(first_row() + row % 8, column()) + row / 8 * Tile::kEightRowsBytes;
        copy_chunk_async(to, address_of(first_row() + row), exists(row));
      }
    };
    const bool has_column = column() < extent.columns;
    if (extent.rows >= kRows) return copy_all(next, [&](int /*row*/) { return has_column; });
    const int rows_left = has_column ? extent.rows - first_row() : 0;
    copy_all(next, [&](int row) { return row < rows_left; });
  }
};

// A tile that moves through a matrix, and is copied by the lean path from a pointer that advances.
template <int kRows, int kThreads, class Tile>
class TileStream {
 public:
  // Distances are in elements.
  KERNVET_DEVICE TileStream(const char* corner, Index row_stride)
      : own_(corner + (Own::first_row() * row_stride + Own::column()) * Tile::kElementBytes),
        step_(Own::kStep * row_stride * Tile::kElementBytes) {}

  KERNVET_DEVICE void advance(Index distance) { own_ += distance * Tile::kElementBytes; }
  KERNVET_DEVICE void copy(Tile tile, Extent extent) const {
    Own::copy(tile, extent, [this, next = own_](int /*row*/) mutable {
      return std::exchange(next, opaque(next + step_));
    });
  }

 private:
  using Own = OwnChunks<kRows, kThreads, Tile>;

  const char* own_;
  Index step_;  // bytes
};

// The staged path, for any strides and type: element(r, c) gives a value, or an FP8 tile's code.
template <int kRows, int kThreads, class Tile, class Element>
KERNVET_DEVICE void gather_rows(Tile tile, Extent extent, const Element& element) {
  constexpr DType kType = Tile::kElementType;
  constexpr int kPerWord = 4 / bytes_of(kType), kWords = Tile::kRowBytes / 4;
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

}  // namespace kernvet::cuda::kernels
