#include "reference/bounds/piece.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "reference/numerics/parallel.h"

namespace kernvet::reference {
namespace {

// A piece holds some twenty float64 arrays of its elements, and a few of its operands.
constexpr Index kMostElements = Index{1} << 16;
constexpr Index kMostOperands = Index{1} << 21;
constexpr double kWorkingBytes = 320e6;

constexpr Tensor Expected::*kParts[] = {&Expected::value, &Expected::variance, &Expected::drift,
                                        &Expected::alternative};

// With the same parts as `piece`, all zero.
Expected like(Expected piece, const Shape& shape) {
  for (Tensor Expected::*part : kParts) {
    if (piece.*part) piece.*part = Tensor::zeros(DType::f64, shape);
  }
  return piece;
}

}  // namespace

Piece Piece::whole(std::string output, const Expected& expected) {
  const Shape& shape = expected.value.shape;
  const Index width = shape.rank() == 0 ? 1 : shape[-1];
  Piece piece{std::move(output), indices_below(width == 0 ? 0 : shape.elements() / width),
              indices_below(width), expected};
  for (Index& row : piece.rows) row *= width;
  return piece;
}

Index Piece::offset_of(Index element) const {
  return rows[element / std::ssize(columns)] + columns[element % std::ssize(columns)];
}

void for_each_piece(const Sheet& sheet, const Indices& rows, const Indices& columns,
                    const PieceVisitor& visit) {
  const Index side = std::max<Index>(kMostOperands / std::max<Index>(sheet.depth, 1), 1);
  const Index width = std::max<Index>(
      sheet.whole_rows ? sheet.columns : std::min({std::ssize(columns), side, Index{512}}), 1);
  const Index height = std::clamp<Index>(kMostElements / width, 1, side);
  // An empty sheet has one empty piece, which gives its outputs their kind.
  std::vector<Indices> by_row = runs_of(rows, height), by_column = runs_of(columns, width);
  by_row.resize(std::max<std::size_t>(by_row.size(), 1));
  by_column.resize(std::max<std::size_t>(by_column.size(), 1));

  const auto bytes =
      static_cast<double>(8 * (20 * height * width + 3 * (height + width) * sheet.depth));
  for_each_within_memory(std::ssize(by_row) * std::ssize(by_column), bytes, 0, [&](Index task) {
    const Indices& own_rows = by_row[task / std::ssize(by_column)];
    const Indices& own_columns = by_column[task % std::ssize(by_column)];
    for (auto& [name, expected] : sheet.expect(own_rows, own_columns)) {
      Piece piece{name, own_rows, {0}, std::move(expected)};
      if (sheet.outputs.at(name).elements() == sheet.rows * sheet.columns) {
        piece.columns = own_columns;
        for (Index& row : piece.rows) row *= sheet.columns;
      }
      visit(std::move(piece));
    }
  });
}

void put_in_place(const Piece& piece, const Expected& whole) {
  for (Tensor Expected::*part : kParts) {
    if (!(whole.*part)) continue;
    const double* next = (piece.expected.*part).as<double>();
    for (const Index row : piece.rows) {
      for (const Index column : piece.columns) (whole.*part).as<double>()[row + column] = *next++;
    }
  }
}

Expectations assembled(const std::vector<Sheet>& sheets) {
  Expectations result;
  std::mutex guard;
  for (const Sheet& sheet : sheets) {
    for_each_piece(sheet, indices_below(sheet.rows), indices_below(sheet.columns),
                   [&](const Piece& piece) {
                     const std::lock_guard lock(guard);
                     Expected& whole = result[piece.output];
                     if (!whole.value) whole = like(piece.expected, sheet.outputs.at(piece.output));
                     put_in_place(piece, whole);
                   });
  }
  return result;
}

void for_each_within_memory(Index count, double bytes_each, double spare_bytes,
                            const std::function<void(Index)>& work) {
  const double room = (kWorkingBytes + spare_bytes) / std::max(bytes_each, 1.0);
  std::atomic<Index> next = 0;
  for_each_index(std::min(count, static_cast<Index>(std::max(room, 1.0))), true, [&](Index) {
    for (Index task = next++; task < count; task = next++) work(task);
  });
}

}  // namespace kernvet::reference
