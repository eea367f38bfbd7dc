// kernvet's generators, for RapidCheck properties of your own. Link kernvet::search.
//
//   RC_GTEST_PROP(MyRmsNorm, IsRight, ()) {
//     const auto descriptor = *kernvet::gen::descriptors("rmsnorm", "dtype=f32 E=8:4096:8");
//     kernvet::Case call = kernvet::generate(descriptor);
//     ...  // add your kernel's outputs to call.tensors
//     RC_ASSERT(kernvet::judge(call).ok());
//   }
//
// An install puts this folder on the include path, where <rapidcheck.h> finds this file too. The
// second time in, it therefore passes on to RapidCheck's own.
#ifdef KERNVET_RAPIDCHECK_H
#if __has_include_next(<rapidcheck.h>)
#include_next <rapidcheck.h>
#endif
#else
#define KERNVET_RAPIDCHECK_H

#include <rapidcheck.h>

#include <ostream>
#include <string_view>

#include "properties/judge/judge.h"
#include "properties/op/descriptor.h"

namespace kernvet {

// RapidCheck prints a counterexample as the line that `kernvet check --case` replays.
inline void showValue(const Descriptor& descriptor, std::ostream& stream) {
  stream << to_string(descriptor);
}

namespace gen {

// The dense cases of `kernvet check OP --small`. `words` are limits as for `--option`, such as
// "Sq=64:1024:64 Sk=Sq causal=true", and hold while a case shrinks. Throws InvalidInput if they
// are unknown or contradict each other.
rc::Gen<Descriptor> descriptors(std::string_view op_name, std::string_view words = "");

}  // namespace gen
}  // namespace kernvet
#endif
