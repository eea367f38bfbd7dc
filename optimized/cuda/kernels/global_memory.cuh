// Reads and writes the caller's tensors in their own types.
#pragma once

#include "optimized/cuda/kernels/primitives.cuh"

namespace kernvet::cuda::kernels {

KERNVET_DEVICE float widen_16(DType dtype, Word bits) {
  return dtype == DType::f16 ? widen_f16(bits & 0xFFFF) : float_of(bits << 16);
}
KERNVET_DEVICE Word pack_16(DType dtype, float low, float high) {
  return dtype == DType::f16 ? pack<DType::f16>(low, high) : pack<DType::bf16>(low, high);
}

// f32, f16 or bf16.
KERNVET_DEVICE float load_real(const Elements& from, Index offset) {
  if (from.dtype == DType::f32) return load_global<float>(from.data + 4 * offset);
  return widen_16(from.dtype, load_global<std::uint16_t>(from.data + 2 * offset));
}
KERNVET_DEVICE void store_real(const Elements& to, Index offset, float value) {
  if (to.dtype == DType::f32) return store_global(to.data + 4 * offset, value);
  store_global(to.data + 2 * offset, static_cast<std::uint16_t>(pack_16(to.dtype, value, 0)));
}

KERNVET_DEVICE Word load_byte(const Elements& from, Index offset) {
  return load_global<std::uint8_t>(from.data + offset);
}
KERNVET_DEVICE float load_real_or_code(const Elements& from, Index offset) {
  return is_fp8(from.dtype) ? Minifloat::of(from.dtype).decode(load_byte(from, offset))
                            : load_real(from, offset);
}

// `shift` leads to the scales of another matrix like it.
KERNVET_DEVICE float load_scale(const ScaledMatrix& of, int row, int column, Index shift = 0) {
  if (of.scales == nullptr) return 1;
  return load_global<float>(of.scales + shift + of.block_rows.quotient(row) * of.scale_strides[0] +
                            of.block_columns.quotient(column) * of.scale_strides[1]);
}
KERNVET_DEVICE float load_dequantized(const ScaledMatrix& from, int row, int column) {
  return load_real_or_code(from.matrix, from.matrix.offset(row, column)) *
         load_scale(from, row, column);
}

KERNVET_DEVICE Index load_integer(const Elements& from, Index offset) {
  switch (from.dtype) {
    case DType::u8: return load_byte(from, offset);
    case DType::i8: return load_global<std::int8_t>(from.data + offset);
    case DType::u16: return load_global<std::uint16_t>(from.data + 2 * offset);
    case DType::i16: return load_global<std::int16_t>(from.data + 2 * offset);
    case DType::u32: return load_global<Word>(from.data + 4 * offset);
    case DType::i32: return load_global<std::int32_t>(from.data + 4 * offset);
    default: return load_global<Index>(from.data + 8 * offset);
  }
}

// A stretch of one row.
struct Run {
  Index row;  // its offset
  Index stride;
  int first;  // column
  int end;    // columns from here on are left alone, and read as 0
};

// kCount values of a row in registers, moved by the widest accesses that its alignment allows.
template <int kCount>
struct Values {
  float at[kCount];

  static KERNVET_DEVICE bool is_whole(const Elements& tensor, const Run& run) {
    return tensor.chunked && run.first % kCount == 0 && run.first + kCount <= run.end;
  }

  static KERNVET_DEVICE Values load(const Elements& from, const Run& run) {
    Values values;
    if (!is_whole(from, run)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int column = run.first + i;
        values.at[i] = column < run.end ? load_real(from, run.row + column * run.stride) : 0;
      }
    } else if (from.dtype == DType::f32) {
      const auto bits = load_global<Words<kCount>>(from.address(run.row + run.first));
#pragma unroll
      for (int i = 0; i < kCount; ++i) values.at[i] = float_of(bits.words[i]);
    } else {
      const auto bits = load_global<Words<kCount / 2>>(from.address(run.row + run.first));
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        values.at[i] = widen_16(from.dtype, bits.words[i / 2] >> (i % 2 * 16));
    }
    return values;
  }

  KERNVET_DEVICE void store(const Elements& to, const Run& run) const {
    if (!is_whole(to, run)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (run.first + i < run.end) store_real(to, run.row + (run.first + i) * run.stride, at[i]);
      }
    } else if (to.dtype == DType::f32) {
      Words<kCount> bits;
#pragma unroll
      for (int i = 0; i < kCount; ++i) bits.words[i] = bits_of(at[i]);
      store_global(to.address(run.row + run.first), bits);
    } else {
      Words<kCount / 2> bits;
#pragma unroll
      for (int i = 0; i < kCount; i += 2) bits.words[i / 2] = pack_16(to.dtype, at[i], at[i + 1]);
      store_global(to.address(run.row + run.first), bits);
    }
  }

  // For a matrix with one column axis.
  static KERNVET_DEVICE Run run_of(const Matrix& matrix, int row, int column) {
    return {matrix.rows.offset(row), matrix.columns.strides[0], column, matrix.columns.size};
  }
  static KERNVET_DEVICE Values load(const Matrix& from, int row, int column) {
    return load(from, run_of(from, row, column));
  }
  KERNVET_DEVICE void store(const Matrix& to, int row, int column) const {
    store(to, run_of(to, row, column));
  }
};

}  // namespace kernvet::cuda::kernels
