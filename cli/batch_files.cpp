#include "cli/batch_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>
#include <numeric>

#include "fixtures/io/files.h"
#include "fixtures/io/json.h"
#include "support/names.h"
#include "support/reject.h"

namespace kernvet::cli {
namespace {

constexpr std::size_t kDeepestResult = 16;

bool is_blank(std::string_view line) { return line.find_first_not_of(" \t\r") == line.npos; }

bool is_id(const nlohmann::json& value) { return value.is_string() || value.is_number_integer(); }

// Calls visit(number, line, is_whole) for each line that is not blank.
template <class Visit>
void for_each_line(const std::filesystem::path& path, Visit visit) {
  std::ifstream file(path);
  if (!file || is_directory(path)) reject("cannot read {}", path.string());
  std::string line;
  for (Index number = 1; std::getline(file, line); ++number) {
    if (!is_blank(line)) visit(number, line, !file.eof());
  }
}

Job job_in(const std::string& line) {
  const nlohmann::json object = io::parse_json(line, "it");
  if (!object.is_object() || !object.contains("id") || !is_id(object["id"]))
    reject("it is no object with an \"id\" that is a string or an integer");
  for (const auto& item : object.items()) {
    if (!contains({"id", "op", "backend", "args"}, item.key()))
      reject("it has the key {}; expected id, op, backend or args", in_quotes(item.key()));
  }
  Job job{object["id"]};
  const auto add = [&](const nlohmann::json& value, const char* key) {
    if (!value.is_string() && !value.is_number())
      reject("its \"{}\" has {}, where text belongs", key, io::excerpt(value));
    job.arguments.push_back(value.is_string() ? value.get<std::string>() : value.dump());
    if (job.arguments.back().find('\0') != std::string::npos)
      reject("its \"{}\" has a NUL character", key);
  };
  if (object.contains("op")) add(object["op"], "op");
  if (object.contains("backend")) {
    add("--backend", "backend");
    add(object["backend"], "backend");
  }
  const nlohmann::json arguments = object.value("args", nlohmann::json::array());
  if (!arguments.is_array()) reject("its \"args\" is no list, such as [\"--cases\", \"20\"]");
  for (const nlohmann::json& each : arguments) add(each, "args");
  return job;
}

// Whether it is the start of an object, and right so far.
bool is_cut_short(std::string_view line) try {
  if (!line.starts_with('{')) return false;
  return nlohmann::json::parse(line).is_discarded();
} catch (const nlohmann::json::parse_error& error) {
  return error.byte > line.size();
}

File opened_to_append(const std::filesystem::path& path) {
  File file(std::fopen(path.c_str(), "ae"), std::fclose);
  if (!file) reject("cannot write {}: {}", path.string(), std::strerror(errno));
  return file;
}

// A `length` of 0 means all later bytes.
struct flock lock_on(Index first, Index length) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = length};
}

bool lock_byte(std::FILE* file, Index byte, int command) {
  const auto lock = lock_on(byte, 1);
  return fcntl(fileno(file), command, &lock) == 0;
}

bool is_locked(std::FILE* file, Index first, Index length) {
  auto lock = lock_on(first, length);
  return fcntl(fileno(file), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool is_result(const nlohmann::json& result) try {
  for (const char* key : {"output", "stopped"}) std::ignore = result.value(key, "");
  std::ignore =
      std::tuple(result.value("seconds", 0.0), result.value("args", std::vector<std::string>()),
                 result.value("ops", std::vector<OpResult>()));
  return is_id(result.at("id")) &&
         std::ranges::count(kVerdicts, result.at("verdict").get<std::string>()) > 0;
} catch (const nlohmann::json::exception&) {
  return false;
}

}  // namespace

std::optional<std::string> Job::value_of(const std::string& flag) const {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == flag && i + 1 < arguments.size()) return arguments[i + 1];
    if (arguments[i].starts_with(flag + "=")) return arguments[i].substr(flag.size() + 1);
  }
  return std::nullopt;
}

JobsFile read_jobs(const std::filesystem::path& path) {
  JobsFile file;
  std::map<std::string, Index> lines;  // by id
  for_each_line(path, [&](Index number, const std::string& line, bool /*is_whole*/) {
    try {
      Job job = job_in(line);
      if (const auto [first, is_new] = lines.try_emplace(job.id.dump(), number); !is_new)
        reject("line {} has the id {} already", first->second, io::excerpt(job.id));
      job.place = std::ssize(file.jobs) + std::ssize(file.complaints);
      file.jobs.push_back(std::move(job));
    } catch (const InvalidInput& error) {
      file.complaints.push_back(
          fmt::format("{}, line {}: {}", path.string(), number, error.what()));
    }
  });
  return file;
}

Exit status_of_result(const nlohmann::json& result) {
  return static_cast<Exit>(std::ranges::find(kVerdicts, result["verdict"].get<std::string>()) -
                           kVerdicts.begin());
}

std::string name_of_result(const nlohmann::json& result) {
  return result["id"].is_string() ? result["id"].get<std::string>() : result["id"].dump();
}

Tally::Tally(const std::vector<nlohmann::json>& results) {
  for (const nlohmann::json& result : results) add(result);
}

void Tally::add(const nlohmann::json& result) {
  ++counts_[static_cast<std::size_t>(status_of_result(result))];
}

std::size_t Tally::total() const { return std::reduce(counts_.begin(), counts_.end()); }

Exit Tally::status() const {
  Exit worst = total() == 0 ? Exit::nothing_checked : Exit::passed;
  for (std::size_t status = 0; status < counts_.size(); ++status) {
    if (counts_[status] > 0) worst = worse(worst, static_cast<Exit>(status));
  }
  return worst;
}

std::string Tally::text() const {
  std::string text = fmt::format("{} job{}", total(), total() == 1 ? "" : "s");
  for (std::size_t status = 0; status < counts_.size(); ++status)
    text += fmt::format("{} {} {}", status == 0 ? ":" : ",", counts_[status], kVerdicts[status]);
  return text;
}

// Each count of shards has a range of bytes, past any that is written, in which each shard locks
// one. A lock in another range is a run that divides the same jobs in another way.
ShardClaim::ShardClaim(const std::filesystem::path& results_file, Index shard, Index shards)
    : file_(opened_to_append(results_file)) {
  constexpr Index kRange = Index{1} << 31;
  const Index first = kRange * (kRange + shards % kRange);
  const bool is_taken = !lock_byte(file_.get(), first + shard, F_OFD_SETLK) && errno == EAGAIN;
  if (is_taken || is_locked(file_.get(), 1, first - 1) || is_locked(file_.get(), first + kRange, 0))
    reject("another run is doing these jobs, and adds its results to {}", results_file.string());
}

std::vector<nlohmann::json> read_results(const std::filesystem::path& path, bool may_be_cut_short) {
  std::vector<nlohmann::json> results;
  for_each_line(path, [&](Index number, const std::string& line, bool is_whole) {
    if (may_be_cut_short && !is_whole && is_cut_short(line)) return;
    const std::string place = fmt::format("{}, line {},", path.string(), number);
    nlohmann::json result = io::parse_json(line, place, kDeepestResult);
    if (!is_result(result)) reject("{} is no result of a batch", place);
    results.push_back(std::move(result));
  });
  return results;
}

void append_result(const std::filesystem::path& path, const nlohmann::json& result) {
  const File file = opened_to_append(path);
  const auto require = [&](bool holds) {
    if (!holds) reject("cannot write {}: {}", path.string(), std::strerror(errno));
  };
  lock_byte(file.get(), 0, F_OFD_SETLKW);
  std::string text = result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  const io::MappedFile earlier(path);
  const std::string_view all(reinterpret_cast<const char*>(earlier.bytes().data()),
                             earlier.bytes().size());
  const std::string_view last = all.substr(all.rfind('\n') + 1);
  if (is_cut_short(last)) {
    require(ftruncate(fileno(file.get()), std::ssize(all) - std::ssize(last)) == 0);
  } else if (!last.empty()) {
    text.insert(0, "\n");
  }
  require(std::fputs(text.c_str(), file.get()) >= 0 && std::fflush(file.get()) == 0 &&
          fdatasync(fileno(file.get())) == 0);
}

}  // namespace kernvet::cli
