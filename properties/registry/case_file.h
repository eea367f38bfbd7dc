// A case on disk: safetensors with the metadata `kernvet` (format version), `op` and `options`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "fixtures/io/tensor_file.h"
#include "properties/op/case.h"

namespace kernvet {

struct CaseFile {
  Case contents;
  // Metadata and tensors that are not part of the case. They are written back as they came.
  io::TensorFile others;
  std::vector<std::string> warnings;
  TensorMap derived;  // such as a fixture's allowances, which go stale and are not written back
};

// What the command line adds to, or changes in, a file's own metadata.
struct CaseOverrides {
  std::string op;
  std::vector<std::string> options;  // KEY=JSON
  std::vector<std::string> dtypes;   // of raw bits: NAME=TYPE, or TYPE for all of that size
};

// Applies one KEY=JSON. A bare word needs no quotes.
void apply_option(Options& options, std::string_view assignment);

// These throw InvalidInput. The case that comes back is validated.
CaseFile to_case(io::TensorFile file, const CaseOverrides& overrides = {});
CaseFile read_case(const std::filesystem::path& path, const CaseOverrides& overrides = {});
// A case of a user's own op as it is stored, since only that op's code could validate it.
struct StoredOwnCase {
  std::string op, options, outline;  // the last two are JSON
  TensorMap tensors;
};
std::optional<StoredOwnCase> read_if_own(const std::filesystem::path& path);
// One case from several files, each NAME=FILE.npy, NAME.npy or an archive.
CaseFile read_loose_case(const std::vector<std::string>& arguments, const CaseOverrides& overrides);
void write_case(const std::filesystem::path& path, const Case& contents,
                io::TensorFile others = {});

}  // namespace kernvet
