#include "properties/judge/evidence.h"

#include <cstring>
#include <mutex>
#include "properties/op/case.h"

namespace kernvet {
namespace {

// The reference's answers take 24 bytes an element, and judging them as much again.
constexpr Index kMostWholeElements = Index{1} << 20;

Tensor dense(const TensorView& view) {
  return view.is_dense() ? Tensor{view} : Tensor::dense_copy(view);
}

Tensor gathered(const TensorView& output, const reference::Piece& piece) {
  const Tensor got = Tensor::zeros(output.dtype, piece.expected.value.shape);
  const Index size = size_of(output.dtype);
  const std::byte* first = output.address(0);
  std::byte* next = got.address(0);
  for (const Index row : piece.rows) {
    for (const Index column : piece.columns) {
      std::memcpy(next, first + (row + column) * size, size);
      next += size;
    }
  }
  return got;
}

}  // namespace

Evidence Evidence::whole(std::string_view output, const TensorView& got,
                         const reference::Expected& expected) {
  return {reference::Piece::whole(std::string(output), expected), dense(got)};
}

bool comes_whole(const Case& call, const Sampling& sampling) {
  Index elements = 0;
  for (const std::string_view name : call.stored_outputs()) elements += call[name].elements();
  // A user's function computes its outputs at once, so pieces would save no memory.
  return call.op->pieces == nullptr || elements == 0 ||
         (sampling.is_whole() && (elements <= kMostWholeElements || call.op->own));
}

void for_each_evidence(const Case& call, const reference::Precision& precision,
                       const Sampling& sampling, const EvidenceVisitor& visit) {
  call.op->plan(call);
  const Case needed = without_unused_backward(call);
  if (comes_whole(call, sampling)) {
    const reference::Expectations expectations = run_reference(needed, precision);
    for (const std::string_view name : call.stored_outputs())
      visit(Evidence::whole(name, call[name], expectations.find(name)->second));
    return;
  }

  TensorMap outputs;
  Sampling scanned = sampling;
  for (const std::string_view name : call.stored_outputs()) {
    const Tensor& output = outputs[std::string(name)] = dense(call[name]);
    for (const Index offset : suspects_in(output))
      scanned.suspects[std::string(name)].push_back(offset);
  }
  std::mutex guard;
  call.op->pieces(with_plain_scales(needed), precision, scanned, [&](reference::Piece piece) {
    const auto output = outputs.find(piece.output);
    if (output == outputs.end()) return;
    Tensor got = gathered(output->second, piece);
    const std::lock_guard lock(guard);
    visit({std::move(piece), std::move(got)});
  });
}

}  // namespace kernvet
