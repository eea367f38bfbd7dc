// What a run's passes cover, so that the verdict can say it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "properties/trial/trial.h"

namespace kernvet {

struct Reach {
  std::vector<std::string> judged;    // outputs of which some element was judged
  std::vector<std::string> unjudged;  // outputs that the kernel never returned
  std::vector<std::string> unused;    // the function's parameters that were never passed
  std::vector<std::string> types;     // of the first operand
  std::map<std::string, Index> largest;
  // Of the hollow cases, whose launches were checked and whose values were not: the largest of each
  // size, and the most elements that two sizes gave together.
  std::map<std::string, Index> largest_launched;
  Index most_launched = 0;
  std::vector<std::string> notes;
  // How many cases were judged on a sample, how many output elements they had, and how many of
  // those were judged.
  Index sampled_cases = 0, sampled_from = 0, sampled_elements = 0;
  std::map<std::string, Index> counts;  // of an emulated GPU's work
  int variants = 1;                     // the most that a case was run in; see CallAccount
  std::string lacking;                  // why the emulator left the kernel unchecked, if it did
  // By type, as in `types`, and then by output: the least OutputVerdict::resolution of any case.
  std::map<std::string, std::map<std::string, double>> resolution;

  void add(const Descriptor& descriptor, const Trial& passed);
  void add(const Reach& other);
};

}  // namespace kernvet
