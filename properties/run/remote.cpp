#include "properties/run/remote.h"

#include <fmt/core.h>

#include <cstdlib>

#include "properties/run/run.h"
#include "properties/worker/parcels.h"

namespace kernvet {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CheckRequest, ops, replay, cases, budget, seed,
                                                timeout, shrink_budget, large, small, keep_going,
                                                counts, no_save)

namespace {

// Text that holds a path comes as a list of bytes, since it need not be UTF-8.
std::string from_bytes(const json& list) {
  const std::vector<unsigned char> bytes = list;
  return {bytes.begin(), bytes.end()};
}

class RemoteCaller : public Caller {
 public:
  explicit RemoteCaller(int socket) : channel_(socket), opening_(ask("opening", "")) {
    kernel_socket = opening_.at("kernel_socket");
    reference_socket = opening_.at("reference_socket");
  }

  std::string setting(std::string_view name) const override { return ask("setting", name); }
  std::string switch_on(std::string_view name) const override { return ask("switch_on", name); }
  std::string declaration(std::string_view assignment) const override {
    return ask("declaration", assignment);
  }
  std::string replay(const Finding& finding) const override {
    return ask("replay", to_string(finding.replay));
  }
  void print(const std::string& text) override { text_ += text; }
  void print_failure(const std::string& text) override {
    print(text);
    answer_to("failure", {{"text", text}, {"is_watched", progress_line().is_on()}});
  }
  ProgressLine progress_line() const override {
    return {opening_.at("is_watched"),
            [this](const std::string& text) { answer_to("progress", text); }};
  }

  void serve() {
    json result;
    try {
      const json& sent = opening_.at("request");
      CheckRequest request = sent;
      request.backend = from_bytes(sent.at("backend"));
      request.save_dir = from_bytes(sent.at("save_dir"));
      const RunResult run = run_check(request, *this);
      result = {{"status", run.status}, {"record", run.record}};
    } catch (const CallerLost& lost) {
      fmt::print(stderr, "kernvet: the calling process ended during this case:\n  {}\n{}\n",
                 lost.in_flight, from_bytes(opening_.at("crash_advice")));
      return;
    } catch (const std::exception&) {
      const auto [status, message] = current_complaint();
      result = {{"status", status}, {"complaint", message}};
    }
    result["text"] = text_;
    answer_to("result", result);
  }

 private:
  // Null if the caller is gone.
  json answer_to(const char* question, const json& about) const {
    const json asked{{"ask", question}, {"about", about}};
    send_parcel(channel_, {asked.dump(-1, ' ', false, json::error_handler_t::replace)});
    Channel::Message answer;
    do {
      answer = channel_.receive();
    } while (answer.state == Channel::State::timed_out);  // a signal came
    return answer.state == Channel::State::closed ? json() : json::parse(parcel_in(answer).json);
  }

  json ask(const char* question, std::string_view about) const {
    json answer = answer_to(question, about);
    if (answer.is_null()) throw CallerLost("none: it ended between cases");
    return answer;
  }

  Channel channel_;
  json opening_;
  std::string text_;
};

}  // namespace

void serve_if_remote_check(int argc, char** argv) {
  if (argc != 3 || argv[1] != std::string_view("--internal-check")) return;
  RemoteCaller(std::stoi(argv[2])).serve();
  std::exit(0);
}

}  // namespace kernvet
