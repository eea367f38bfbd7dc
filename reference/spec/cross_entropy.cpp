#include "reference/spec/cross_entropy.h"

#include "reference/spec/checks.h"

namespace kernvet {
namespace {

void check_targets(const Checks& check, const CrossEntropyArgs& args) {
  const Index vocabulary = args.logits.shape[-1];
  for (Index row = 0; row < args.target.elements(); ++row) {
    const Shape position = args.target.shape.position_of(row);
    const Index target = read_integer({args.target.address(position), args.target.dtype}, 0);
    // A u64 beyond 2^63 reads as negative, and is no ignore_index.
    if ((target >= 0 && target < vocabulary) ||
        (target == args.options.ignore_index && (target >= 0 || args.target.dtype != DType::u64)))
      continue;
    check.fail("target{} is {}, outside the vocabulary of {}, and not the ignore_index, {}",
               to_string(position), target, vocabulary, args.options.ignore_index);
  }
}

}  // namespace

Shape validate(const CrossEntropyArgs& args, Memory memory) {
  const Checks check("cross_entropy", memory);
  const CrossEntropyOptions& options = args.options;
  check.not_negative("softcap", options.softcap);
  check.not_negative("z_loss", options.z_loss);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1))
    check.fail("label_smoothing is {}, expected 0 to 1", options.label_smoothing);
  check.rows("logits", args.logits);
  const bool is_reduced = options.reduction != Reduction::none;
  const Shape by_row = args.logits.shape.without(-1), out = is_reduced ? Shape() : by_row;
  const char* axes_of_out = is_reduced ? "[], as reduction is not none" : "[...]";
  check.present("target", args.target);
  check.shape("target", args.target, by_row, "[...]", Holds::integers);
  check.shape("d_out", args.d_out, out, axes_of_out);
  check.shape("out", args.out, out, axes_of_out);
  check.shape("lse", args.lse, by_row, "[...]");
  check.gradient("d_logits", args.d_logits, args.logits, args.d_out);
  if (memory == Memory::host) check_targets(check, args);
  return out;
}

}  // namespace kernvet
