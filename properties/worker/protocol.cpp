#include "properties/worker/protocol.h"

#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/machine.h"

namespace kernvet {
namespace {

using nlohmann::json;

// A kernel's message may hold any bytes.
std::string text_of(const json& message) {
  return message.dump(-1, ' ', false, json::error_handler_t::replace);
}

json list_of(const Shape& shape) { return Integers(shape.begin(), shape.end()); }

Shape shape_of(const json& list) {
  Shape shape;
  for (const json& value : list) shape.push_back(value.get<Index>());
  return shape;
}

Case decode_case(const json& request, const std::shared_ptr<SharedMemory>& memory) {
  Case call(op_named(request.at("op").get<std::string>()));
  call.options.merge_json(request.at("options").get<std::string>());
  for (const auto& item : request.at("tensors").items()) {
    const json& tensor = item.value();
    call.tensors[item.key()] = {
        {memory->data() + tensor.at("offset").get<Index>(), tensor.at("dtype").get<DType>(),
         shape_of(tensor.at("shape")), shape_of(tensor.at("strides"))},
        memory};
  }
  return call;
}

Outcome run_kernel(const Backend& backend, Case call, Index timed_calls) {
  const auto kernel = backend.kernels.find(call.op->name);
  if (kernel == backend.kernels.end()) {
    return {Outcome::Kind::unsupported, "it has no kernel for " + std::string(call.op->name)};
  }
  try {
    const auto timer = backend.timers.find(call.op->name);
    const auto run = [&](Index count) {
      return timed_calls > 0 && timer != backend.timers.end()
                 ? timer->second(call, count)
                 : time_calls(count, [&] { kernel->second(call); });
    };
    double seconds = run(1);  // before timed calls, this one maps the pages
    if (timed_calls > 0) seconds = run(timed_calls);
    const Names written = call.stored_outputs();
    return {.seconds = seconds,
            .written = {written.begin(), written.end()},
            .notes = backend.notes ? backend.notes() : std::vector<std::string>()};
  } catch (const Unsupported& reason) {
    return {Outcome::Kind::unsupported, reason.what()};
  } catch (const Stopped& stopped) {
    return {stopped.kind, stopped.what()};
  } catch (const Overdue& overdue) {
    return {Outcome::Kind::hang, overdue.what()};
  } catch (const Spoiled& spoiled) {
    return {Outcome::Kind::crash, spoiled.what()};
  } catch (const std::exception& error) {
    return {Outcome::Kind::error, error.what()};
  }
}

json greeting_of(const BackendInfo& info) {
  json support = json::object();
  for (const auto& [op, own] : info.support) {
    support[op] = {{"accepts", own.accepts ? json(*own.accepts) : json()},
                   {"outputs", own.outputs},
                   {"dtypes", own.dtypes},
                   {"fixed", own.fixed},
                   {"strides", own.strides},
                   {"exclusive", own.exclusive},
                   {"unused", own.unused},
                   {"owes_gradients", own.owes_gradients},
                   {"only_when_named", own.only_when_named},
                   {"required", own.required},
                   {"owed", own.owed},
                   {"overwritten", own.overwritten},
                   {"additions", own.additions}};
  }
  return {{"name", info.name},
          {"summary", info.summary},
          {"ops", info.ops},
          {"options", info.declared_options},
          {"writes_f64", info.writes_f64},
          {"own_dropout", info.own_dropout},
          {"untimed", info.untimed},
          {"on_gpu", info.on_gpu},
          {"has_deterministic_mode", info.has_deterministic_mode},
          {"emulated", info.emulated},
          {"runs_ptx", info.runs_ptx},
          {"support", support}};
}

}  // namespace

std::string encode_request(const PlacedCase& placed, int threads, Index timed_calls, int variant) {
  const Case& call = placed.call();
  json tensors = json::object();
  for (const auto& [name, tensor] : call.tensors) {
    tensors[name] = {{"dtype", tensor.dtype},
                     {"shape", list_of(tensor.shape)},
                     {"strides", list_of(tensor.strides)},
                     {"offset", tensor.address(0) - placed.memory().data()}};
  }
  return text_of({{"op", call.op->name},
                  {"options", call.options.to_json()},
                  {"tensors", tensors},
                  {"bytes", placed.memory().bytes()},
                  {"threads", threads},
                  {"timed_calls", timed_calls},
                  {"variant", variant}});
}

Outcome decode_reply(const std::string& text) {
  const json reply = json::parse(text);
  return {reply.at("kind"),
          reply.at("message"),
          reply.at("seconds"),
          reply.at("written"),
          reply.at("notes"),
          reply.value("let_go", false),
          {reply.at("counts"), reply.at("variants"), reply.at("variant")}};
}

BackendInfo decode_greeting(const std::string& text) {
  const json greeting = json::parse(text);
  if (greeting.contains("invalid")) throw InvalidInput(greeting.at("invalid").get<std::string>());
  if (greeting.contains("unsupported")) {
    throw Unsupported(greeting.at("unsupported").get<std::string>());
  }
  BackendInfo info{greeting.at("name"),
                   greeting.at("summary"),
                   greeting.at("ops"),
                   greeting.at("options"),
                   greeting.at("writes_f64"),
                   greeting.at("own_dropout"),
                   greeting.value("untimed", ""),
                   greeting.value("on_gpu", false),
                   greeting.value("has_deterministic_mode", false)};
  info.emulated = greeting.value("emulated", false);
  info.runs_ptx = greeting.value("runs_ptx", false);
  for (const auto& item : greeting.at("support").items()) {
    const json& own = item.value();
    Support& support = info.support[item.key()] = {std::nullopt,
                                                   own.at("outputs"),
                                                   own.at("dtypes"),
                                                   own.at("fixed"),
                                                   own.at("strides"),
                                                   own.at("exclusive"),
                                                   own.at("unused"),
                                                   own.at("owes_gradients"),
                                                   own.at("only_when_named"),
                                                   own.at("required"),
                                                   own.at("owed"),
                                                   own.at("overwritten"),
                                                   own.value("additions", false)};
    if (!own.at("accepts").is_null())
      support.accepts = own.at("accepts").get<std::vector<std::string>>();
  }
  return info;
}

const SharedMemory& memory_of(const Case& received) {
  return *static_cast<const SharedMemory*>(received.tensors.begin()->second.owner.get());
}

void serve(const Channel& channel, const std::function<Backend()>& load,
           const std::function<void()>& while_idle) {
  Backend backend;
  json greeting;
  try {
    backend = load();
    greeting = greeting_of(backend.info);
  } catch (const InvalidInput& error) {
    greeting = {{"invalid", error.what()}};
  } catch (const Unsupported& reason) {
    greeting = {{"unsupported", reason.what()}};
  }
  const int usual_threads = thread_count();
  bool connected = channel.send(text_of(greeting));
  while (connected) {
    const Channel::Message message = channel.receive(after(Seconds(0.2)));
    if (while_idle) while_idle();
    if (message.state == Channel::State::closed) return;
    if (message.state == Channel::State::timed_out) continue;
    const json request = json::parse(message.text);
    const int threads = request.at("threads");
    set_thread_count(threads > 0 ? threads : usual_threads);
    const auto memory = std::make_shared<SharedMemory>(message.descriptor, request.at("bytes"));
    memory->map_ahead();
    if (backend.choose_variant) backend.choose_variant(request.at("variant"));
    const Outcome outcome =
        run_kernel(backend, decode_case(request, memory), request.at("timed_calls"));
    const CallAccount account = backend.account ? backend.account() : CallAccount();
    connected = channel.send(text_of({{"kind", outcome.kind},
                                      {"message", outcome.message},
                                      {"seconds", outcome.seconds},
                                      {"written", outcome.written},
                                      {"notes", outcome.notes},
                                      {"counts", account.counts},
                                      {"variants", account.variants},
                                      {"variant", account.variant},
                                      {"let_go", memory.use_count() == 1}}));
  }
}

}  // namespace kernvet
