#include "properties/worker/parcels.h"

#include <nlohmann/json.hpp>

#include "properties/worker/shared_memory.h"

namespace kernvet {

bool send_parcel(const Channel& channel, const Parcel& parcel) {
  constexpr Index kAlignment = 64;
  nlohmann::json listed = nlohmann::json::object();
  Index bytes = 0;
  for (const auto& [name, tensor] : parcel.tensors) {
    listed[name] = {{"dtype", tensor.dtype},
                    {"shape", Integers(tensor.shape.begin(), tensor.shape.end())},
                    {"offset", bytes}};
    bytes += (tensor.elements() * size_of(tensor.dtype) / kAlignment + 1) * kAlignment;
  }
  const SharedMemory memory(std::max(bytes, kAlignment));
  memory.populate(0, bytes);
  for (const auto& [name, tensor] : parcel.tensors) {
    const std::byte* first = memory.data() + listed[name].at("offset").get<Index>();
    copy_elements(tensor, TensorView::dense(first, tensor.dtype, tensor.shape));
  }
  const nlohmann::json message{
      {"json", parcel.json}, {"tensors", listed}, {"bytes", memory.bytes()}};
  return channel.send(message.dump(), memory.descriptor());
}

Parcel parcel_in(const Channel::Message& message) {
  const nlohmann::json contents = nlohmann::json::parse(message.text);
  const auto memory = std::make_shared<SharedMemory>(message.descriptor, contents.at("bytes"));
  memory->map_ahead();
  Parcel parcel{contents.at("json")};
  for (const auto& item : contents.at("tensors").items()) {
    const nlohmann::json& tensor = item.value();
    Shape shape;
    for (const nlohmann::json& size : tensor.at("shape")) shape.push_back(size.get<Index>());
    const std::byte* first = memory->data() + tensor.at("offset").get<Index>();
    parcel.tensors[item.key()] = {TensorView::dense(first, tensor.at("dtype"), shape), memory};
  }
  return parcel;
}

void answer_questions(const Channel& channel, const Ask& answer) {
  while (true) {
    const Channel::Message message = channel.receive();
    if (message.state == Channel::State::timed_out) continue;
    if (message.state == Channel::State::closed) return;
    if (!send_parcel(channel, answer(parcel_in(message)))) return;
  }
}

}  // namespace kernvet
