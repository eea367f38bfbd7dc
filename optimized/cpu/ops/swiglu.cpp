#include "optimized/cpu/ops/swiglu.h"

#include "optimized/cpu/blocks/row_tasks.h"
#include "optimized/cpu/ops/swiglu/rows.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

void accept(const SwiGluArgs& args) {
  validate(args);
  refuse_f64("swiglu", {&args.gate, &args.up, &args.d_out, &args.out, &args.d_gate, &args.d_up});
}

}  // namespace

void swiglu_forward(const SwiGluArgs& args, Workspace& workspace) {
  accept(args);
  Checks("swiglu").present("out", args.out);
  const MatrixView gate(args.gate), up(args.up);
  const RowWriter out(args.out);
  const Index width = gate.columns();
  const RowTasks tasks(gate.rows(), width, 2);
  tasks.run(workspace.reserve(tasks.floats()), [&](Index r, float* buffers) {
    const RowTarget result = out.target(r, buffers);
    swiglu_row(args.options, read_row(gate.row(r), width, buffers),
               read_row(up.row(r), width, buffers + tasks.stride()), width, result);
    out.finish(r, result.floats, {&gate, &up});
  });
}

void swiglu_backward(const SwiGluArgs& args, Workspace& workspace) {
  accept(args);
  Checks("swiglu backward").present("d_out", args.d_out);
  const MatrixView gate(args.gate), up(args.up), d_out(args.d_out);
  const RowWriter d_gate(args.d_gate), d_up(args.d_up);
  const Index width = gate.columns();
  const RowTasks tasks(gate.rows(), width, 3);
  tasks.run(workspace.reserve(tasks.floats()), [&](Index r, float* first) {
    float* second = first + tasks.stride();
    const RowTarget for_gate = d_gate.target(r, first), for_up = d_up.target(r, second);
    swiglu_row_gradient(
        args.options, read_row(gate.row(r), width, first), read_row(up.row(r), width, second),
        read_row(d_out.row(r), width, second + tasks.stride()), width, for_gate, for_up);
    d_gate.finish(r, for_gate.floats, {&gate, &up});
    d_up.finish(r, for_up.floats, {&d_out});
  });
}

}  // namespace kernvet::cpu
