#include "properties/worker/protocol.h"

#include "fixtures/io/json.h"
#include "support/error.h"
#include "support/machine.h"

namespace kernvet {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Support, accepts, outputs, dtypes, fixed, strides, exclusive,
                                   unused, owes_gradients, uses_autograd, only_when_named, required,
                                   owed, overwritten, additions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BackendInfo, name, summary, ops, declared_options, writes_f64,
                                   own_dropout, untimed, on_gpu, has_deterministic_mode, support,
                                   emulated, runs_ptx, skims)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CallAccount, counts, variants, variant, overwrote, has_finding,
                                   untried_variants)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CallContext, variant, kept_results, is_hollow, seed,
                                   requires_grad)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, kind, message, seconds, written, notes, let_go, account)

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
  } catch (const std::exception& error) {
    return {Outcome::Kind::error, error.what()};
  }
}

}  // namespace

std::string encode_request(const PlacedCase& placed, int threads, Index timed_calls,
                           const CallContext& context) {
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
                  {"context", context}});
}

Outcome decode_reply(const std::string& text) { return json::parse(text); }

BackendInfo decode_greeting(const std::string& text) {
  const json greeting = json::parse(text);
  if (greeting.contains("invalid")) throw InvalidInput(greeting.at("invalid").get<std::string>());
  if (greeting.contains("unsupported")) {
    throw Unsupported(greeting.at("unsupported").get<std::string>());
  }
  return greeting;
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
    greeting = backend.info;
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
    if (backend.prepare) backend.prepare(request.at("context").get<CallContext>());
    Outcome outcome = run_kernel(backend, decode_case(request, memory), request.at("timed_calls"));
    if (backend.account) outcome.account = backend.account();
    outcome.let_go = memory.use_count() == 1;
    connected = channel.send(text_of(outcome));
  }
}

}  // namespace kernvet
