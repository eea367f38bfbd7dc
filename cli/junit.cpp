#include "cli/junit.h"

#include <fmt/core.h>

#include "bench/report/escape.h"
#include "fixtures/io/files.h"

namespace kernvet::cli {

void write_junit(const std::string& path, const CheckRun& run) {
  using report::xml_text;
  // Readers such as GitLab keep only the first test of each name.
  const std::string shard =
      run.shard.count > 1 ? fmt::format(" (shard {}/{})", run.shard.index, run.shard.count) : "";
  std::string cases;
  int failures = 0, skipped = 0;
  for (const OpResult& op : run.ops) {
    std::string body;
    if (op.failure) {
      ++failures;
      std::string details;
      for (const FailureResult& each : op.failures())
        details += fmt::format("{}{}{}replay: {}", details.empty() ? "" : "\n\n", each.message,
                               each.diagnosis, each.descriptor);
      body = fmt::format("<failure message=\"{}\">{}</failure>",
                         xml_text(op.failure->message.substr(0, op.failure->message.find('\n'))),
                         xml_text(details));
    } else if (!op.ok) {
      ++skipped;
      body = fmt::format("<skipped message=\"{}\"/>",
                         op.interrupted ? "interrupted" : "nothing was checked");
    }
    cases += fmt::format(
        "  <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">{}<system-out>{} passed, {} "
        "skipped, {} "
        "weak; seed {}</system-out></testcase>\n",
        xml_text(run.backend), op.op + shard, op.seconds, body, op.passed, op.skipped, op.weak,
        run.seed);
  }
  const std::string text = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite name=\"kernvet {}\" "
      "tests=\"{}\" "
      "failures=\"{}\" errors=\"0\" skipped=\"{}\">\n{}</testsuite>\n</testsuites>\n",
      xml_text(run.backend) + shard, run.ops.size(), failures, skipped, cases);
  io::write_atomically(path, {io::bytes_of(text)});
}

}  // namespace kernvet::cli
