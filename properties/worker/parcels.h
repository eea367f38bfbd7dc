// Questions and answers about a user's own op, between the driver and the process that has it.
#pragma once

#include "properties/op/own_op.h"
#include "properties/worker/channel.h"

namespace kernvet {

// Copies the tensors into shared memory. False if the other end is gone.
bool send_parcel(const Channel& channel, const Parcel& parcel);
// Of a message that was received. The tensors are dense, and stay in that memory.
Parcel parcel_in(const Channel::Message& message);

// Returns when the driver closes the channel.
void answer_questions(const Channel& channel, const Ask& answer);

}  // namespace kernvet
