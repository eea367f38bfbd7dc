#include "properties/judge/tightest.h"

#include "properties/judge/judge.h"

namespace kernvet {

void keep_passing_precisions(const Case& passed, const Sampling& sampling,
                             std::vector<std::string>& passing) {
  if (passing.empty()) {
    const std::string& word = passed.options.word("precision");
    const std::string declared = word.empty() ? "default" : word;
    if (declared != "f32") passing.emplace_back("f32");
    if (declared != "default" && !passed.options.has_word("precision", "f32"))
      passing.emplace_back("default");
    passing.push_back(declared);
  }
  for (Case tighter = passed; passing.size() > 1; passing.erase(passing.begin())) {
    tighter.options.set("precision", passing[0]);
    if (judge(tighter, sampling).ok()) return;
  }
}

}  // namespace kernvet
