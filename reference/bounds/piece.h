// An output is worked out piece by piece, so that the reference's memory does not grow with the
// case, and so that a caller can ask for a sample of the pieces' rows and columns.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "reference/bounds/expected.h"
#include "reference/numerics/indices.h"

namespace kernvet::reference {

// Element (i, j) of `expected` is element rows[i] + columns[j] of the output, in row-major order.
struct Piece {
  std::string output;
  Indices rows, columns;
  Expected expected;

  static Piece whole(std::string output, const Expected& expected);
  Index offset_of(Index element) const;
};

// May be called on several threads at once.
using PieceVisitor = std::function<void(Piece)>;

// Outputs that are matrices of the same rows and columns, any part of which can be worked out
// alone. An output with one value for each row may be among them.
struct Sheet {
  std::map<std::string, Shape, std::less<>> outputs;
  Index rows = 0, columns = 0;
  bool whole_rows = false;  // each element needs all of its row
  Index depth = 0;          // the terms of each element's sum
  std::function<Expectations(const Indices& rows, const Indices& columns)> expect;
};

void for_each_piece(const Sheet& sheet, const Indices& rows, const Indices& columns,
                    const PieceVisitor& visit);

// `whole` is dense, in the output's shape.
void put_in_place(const Piece& piece, const Expected& whole);
Expectations assembled(const std::vector<Sheet>& sheets);

// Calls work(0) .. work(count - 1) on as many threads as `spare_bytes` and a fixed share can hold.
void for_each_within_memory(Index count, double bytes_each, double spare_bytes,
                            const std::function<void(Index)>& work);

}  // namespace kernvet::reference
