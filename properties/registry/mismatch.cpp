#include "properties/registry/mismatch.h"

#include "properties/diagnosis/diagnosis.h"
#include "properties/judge/verdict_text.h"

namespace kernvet {

std::string mismatch_of(std::string_view op, std::string_view output, const TensorView& got,
                        const NamedViews& inputs, std::string_view options) {
  Case call(op_named(op));
  call.options.merge_json(options);
  if (!contains(call.op->schema.outputs(), output))
    reject_unknown("output", output, call.op->schema.outputs());
  for (const auto& [name, view] : inputs) {
    if (!contains(call.op->schema.inputs(), name))
      reject_unknown("input", name, call.op->schema.inputs());
    call.tensors[name] = Tensor::dense_copy(view);
  }
  call.tensors[std::string(output)] = Tensor::dense_copy(got);
  const Verdict verdict = judge(call);
  if (verdict.weak()) return "  nothing was checked: on these inputs, " + verdict.weakness() + "\n";
  return verdict.ok() ? "" : describe_failures(verdict, "  ") + describe(diagnose(call), "  ");
}

}  // namespace kernvet
